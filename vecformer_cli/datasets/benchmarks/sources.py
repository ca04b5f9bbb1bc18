"""Where each benchmark's files are published, and where they lie under a data folder."""

from typing import NamedTuple

# For the files of which we hold the publisher's own bytes.
_SHA256 = {
    "ind.cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
    "ind.cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
    "ind.cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
    "ind.cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
    "ind.cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
    "ind.cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
    "ind.citeseer.allx": "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
    "ind.citeseer.tx": "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
    "ind.citeseer.ally": "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
    "ind.citeseer.ty": "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
    "ind.citeseer.graph": "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
    "ind.citeseer.test.index": "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
    "ind.pubmed.allx": "508e538e2abdccdd54c4d3e9f49d638b4af7107d85845f66ddea5a5152658b7e",
    "ind.pubmed.tx": "4eb5f5d0f30f26497eb0ac6ac9719d09c67e284f1ed0385c93f3ef27a671da3d",
    "ind.pubmed.ally": "0c37bbe3b5014ec365e9d393cf4791925e5ed94fb194305d74f064a8d7b50f0e",
    "ind.pubmed.ty": "ee2e0d4819d9fbcc403689c3bf2e49face401b605932f093bc58ab6461130fdd",
    "ind.pubmed.graph": "5b89f0036ca22909471f1e6558eb42fa06e0c730a577bde5b058b40638f81dc9",
    "ind.pubmed.test.index": "b101d421688bbaecbd82e8a18f1e282378d6830f3a37666f28ebc47f844341b5",
    "chameleon_filtered.npz": "bf46f07e1fb5249280447e5fe3100f3e82fc4b93ad1e13ffcfdec924b6ac0bb5",
    "squirrel_filtered.npz": "f06370ffb3116c5de8b7a600005400b2293c025e0ce2f6916d8201a825505ac7",
    "musae_DE_features.json": "7b39c42570f05cd46017c765df8d8a1bc03f19787c3eb0f9684f50a52476ae3a",
    "musae_DE_edges.csv": "54feaf3e3e70a485fe07f8611e4d2677841b97f77b8358204bcf4a48cc884d86",
    "musae_DE_target.csv": "2188f58a093bb9db363d3eaf7c3a52c2adc8ff6b23cbcb4f53875f87061c0321",
    "musae_PTBR_features.json": "12ba6c60ce009b1bec8fd5ad110539775d14a2b96011df19ba9f72ad1393a406",
    "musae_PTBR_edges.csv": "b72d93a3c8a82883771a2f3822fce229885fa0d40367fb105c0535fb36c773b9",
    "musae_PTBR_target.csv": "ecba7d1287e72ae7c3f42c922be475283288c0c67346245c72109690460444bd",
    "musae_RU_features.json": "c5357468471545a6169de463ef706f321446dc667d9d62d49e68c0b3feef9675",
    "musae_RU_edges.csv": "fd307587a550289f746056ea12a7336171ab2053c9e08c42dba77499126ca5b2",
    "musae_RU_target.csv": "db7617528355be994352e491e7b25d060fed466d0d81c09cadd90fa10f15c071",
    "musae_ES_features.json": "598a610ef7e0469c5ad800c11f7ad89797e6a27d7d66b670782a5516cc344725",
    "musae_ES_edges.csv": "17801d2cc45fc4909a431ce7a190c0565d4af87b0548ca7705cf2bef7da4c884",
    "musae_ES_target.csv": "f843427bae58289100e78c6c211fa4a1ae0d5fbf2c665841df9e390b00dcffb5",
    "musae_FR_features.json": "b6ecbefd5606f46d30a9b4be7b574e5427d9e0314f1bd6a1861942ae718d3573",
    "musae_FR_edges.csv": "9924263f7e8edaa7278dcbc37bd90c8712cb0ea1726d85e054a5588b7959f887",
    "musae_FR_target.csv": "dd0a9e7ba565cbb95ae66003892709742bd08c26387656e3e235fc25205663b4",
    "musae_ENGB_features.json": "efcd846f7b687d299c9c674f3cda43cd70de8307d2558895bddd3645eb38d500",
    "musae_ENGB_edges.csv": "5ea4d7f7267454e9523577eb2a9b4dcb7a22dd660a548240f01b815d08e0e3cc",
    "musae_ENGB_target.csv": "e9d51399878216d2dd662b0a152b602cccde7b5cbb8452cb91d9379f64114443",
}


class Source(NamedTuple):
    folder: str  # PyG's layout, so that an existing PyG root serves as a data folder
    address: str
    name: str

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def url(self) -> str:
        return f"{self.address}/{self.name}"

    @property
    def sha256(self) -> str | None:
        return _SHA256.get(self.name)


_YANG = "https://github.com/kimiyoung/planetoid/raw/master/data"
_SHCHUR = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"
_BOJCHEVSKI = "https://github.com/abojchevski/graph2gauss/raw/master/data"
_PLATONOV = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
_LIM = "https://github.com/CUAI/Non-Homophily-Large-Scale/raw/master/data"

PLANETOID_PARTS = ("allx", "tx", "ally", "ty", "graph", "test.index")
PLANETOID = {
    name.lower(): {
        part: Source(f"{name}/raw", _YANG, f"ind.{name.lower()}.{part}") for part in PLANETOID_PARTS
    }
    for name in ("Cora", "CiteSeer", "PubMed")
}

NPZ_BENCHMARKS = {
    "computers": Source("Computers/raw", _SHCHUR, "amazon_electronics_computers.npz"),
    "photo": Source("Photo/raw", _SHCHUR, "amazon_electronics_photo.npz"),
    "cs": Source("CS/raw", _SHCHUR, "ms_academic_cs.npz"),
    "physics": Source("Physics/raw", _SHCHUR, "ms_academic_phy.npz"),
    "corafull": Source("cora/raw", _BOJCHEVSKI, "cora.npz"),
    "chameleon": Source("chameleon_filtered/raw", _PLATONOV, "chameleon_filtered.npz"),
    "squirrel": Source("squirrel_filtered/raw", _PLATONOV, "squirrel_filtered.npz"),
}

TWITCH = {
    language: {
        part: Source(f"twitch/{language}", f"{_LIM}/twitch/{language}", f"musae_{language}_{part}")
        for part in ("features.json", "edges.csv", "target.csv")
    }
    for language in ("DE", "PTBR", "RU", "ES", "FR", "ENGB")
}

TU_BENCHMARKS = {
    name.lower(): Source(f"{name}/raw", "https://www.chrsmrrs.com/graphkerneldatasets", f"{name}.zip")
    for name in ("NCI1", "NCI109", "MUTAG", "PROTEINS")
}

_OGB = "https://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download"
MOLECULES = {
    f"ogbg-mol{name}": Source(f"ogbg_mol{name}", _OGB, f"{'lipophilicity' if name == 'lipo' else name}.zip")
    for name in "bace bbbp chembl clintox esol freesolv hiv lipo muv pcba sider tox21 toxcast".split()  # noqa: SIM905
}

OGB_NODES = {
    f"ogbn-{name}": Source(f"ogbn_{name}", "https://snap.stanford.edu/ogb/data/nodeproppred", f"{name}.zip")
    for name in ("arxiv", "products", "proteins")
}
