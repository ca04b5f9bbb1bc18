"""The gene graph's file, and training and predicting on it."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse as sp
import torch
import vecformer_vcc as vcc
from conftest import SMALL, assert_same_run, history, interrupted, load, reopened, split_of
from screens import CONTROL, generated_screen, log_normalised
from sklearn.decomposition import PCA
from torch.testing import assert_close
from vecformer_vcc import coexpression, controls

from vecformer_cli import experiments
from vecformer_cli.core import Batch, VecformerError
from vecformer_cli.datasets.splits import choose_split

QUICK = {"hidden": 16, "codes": 8, "tokens": 4, "pretrain": {"epochs": 2}, "epochs": 4}


@pytest.fixture(scope="module")
def built():
    return vcc.build_graph(generated_screen(targets=15), k=2)


@pytest.fixture
def genes(cli, built):
    built.write_h5ad("genes.h5ad")
    return "genes.h5ad"


def test_bare_command_writes_a_file_that_scanpy_opens(cli):
    outcome = cli("vcc", "build-graph", "--k", 20)
    assert outcome.code == 0 and "bundled" in outcome.stderr
    genes = scanpy.io.read_h5ad("runs/001-ishikawa-genes/genes.h5ad")
    assert (genes.shape, genes.varm["pca"].shape) == ((23, 103), (103, 102))
    assert {name: genes.uns["vecformer"][name] for name in ("format_version", "k", "values", "p_values")} == {
        "format_version": 1,
        "k": 20,
        "values": "log",
        "p_values": "calibrated",
    }
    for name in ("p_value", "fdr", "log2_fold_change"):
        assert np.array_equal(genes.layers[name].ravel(), vcc.labels()[name])


@pytest.mark.parametrize("k", [1, 5, 12, 100])
def test_graph_and_components_equal_the_plain_forms(k, monkeypatch):
    monkeypatch.setattr(coexpression, "TILE", 8)
    screen = log_normalised(generated_screen())
    screen.X = screen.X.toarray()
    screen.X[:, 4], screen.X[:, 9] = 0, 0.7
    genes = vcc.build_graph(screen, k=k, components=6)
    x = screen.X[screen.obs["target_gene"] == CONTROL].T.astype(np.float64)
    varying = np.flatnonzero(np.ptp(x, axis=1))
    r = np.corrcoef(x[varying])
    chosen = (np.diag(np.full(28, np.inf)) - r).argsort(1).argsort(1) < min(k, 27)
    expected = np.zeros((30, 30))
    expected[np.ix_(varying, varying)] = r * (chosen | chosen.T)
    np.testing.assert_allclose(genes.varp["coexpression"].toarray(), expected, atol=1e-5)
    np.testing.assert_allclose(abs(genes.varm["pca"]), abs(PCA(6).fit_transform(x)), atol=2e-3)
    factors = genes.varm["correlation_factors"][varying]
    np.testing.assert_allclose(factors @ factors.T, r, atol=1e-4)


def test_controls_that_do_not_fit_are_refused_with_a_way_out(monkeypatch):
    monkeypatch.setattr(controls, "COPIES", controls.psutil.virtual_memory().total / 4 / 30 / 150)
    with pytest.raises(VecformerError, match=r"graph_cells=\d+"):
        vcc.build_graph(generated_screen())
    assert vcc.build_graph(generated_screen(), graph_cells=20).varm["pca"].shape == (30, 20)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\nG0,G1\nG5,G2\nG1,G0\nG3,G3\nG4,TP53\n",
        "G0\tG1\ng5\tG2\n",
        "TP53 G4 900\nG0  G1 400\nG2 G5 150\n",
        "My network\n\nid;Source;kind;Target\n1;G0;binds;G1\n;;;\n2; G2 ;binds;G5\n3;G7;binds;\n",
    ],
)
def test_own_network(cli, text):
    generated_screen().write_h5ad("screen.h5ad")
    Path("network.txt").write_text(text)
    cli.json("vcc", "build-graph", "--input", "screen.h5ad", "--graph", "network.txt", "--out", "genes.h5ad")
    edges = anndata.read_h5ad("genes.h5ad").varp["coexpression"].todok()
    assert dict(edges) == {(0, 1): 1, (1, 0): 1, (2, 5): 1, (5, 2): 1}
    assert "joins two measured genes" in cli.error("vcc", "build-graph", "--graph", "network.txt")


@pytest.mark.filterwarnings("ignore:Observation names")
@pytest.mark.parametrize(("count", "sizes"), [(150, [80, 20, 50]), (23, [12, 3, 8]), (3, [1, 1, 1])])
def test_split_is_by_perturbation_in_the_papers_proportions(built, tmp_path, count, sizes):
    many = built[np.arange(count) % 15].copy()
    many.obs_names = [f"P{number}" for number in range(count)]
    many.write_h5ad(tmp_path / "genes.h5ad")
    split = choose_split(load(tmp_path / "genes.h5ad"), None)
    assert [len(rows) for rows in split.values()] == sizes
    assert sorted(torch.cat(list(split.values())).tolist()) == list(range(count))


@pytest.mark.filterwarnings("ignore:Observation names")
def test_folds_test_each_target_once_and_keep_its_guides_together(built, tmp_path):
    guides = built[np.arange(30) % 15].copy()
    guides.obs_names = [f"{name}_guide{row // 15}" for row, name in enumerate(guides.obs_names)]
    guides.write_h5ad(tmp_path / "genes.h5ad")
    dataset = load(tmp_path / "genes.h5ad")
    folds = [choose_split(dataset, "4-fold", seed) for seed in range(4, 8)]
    assert sorted(torch.cat([split["test"] for split in folds]).tolist()) == list(range(30))
    for split in (*folds, choose_split(dataset, None)):
        assert sum(len(set((rows % 15).tolist())) for rows in split.values()) == 15


def training_batches(run):
    network, data = reopened(run)
    return {
        name: list(network.source.batches(subset, training=False)) for name, subset in data.subsets.items()
    }


def test_held_out_labels_change_no_feature_and_no_weight(genes, built):
    split = choose_split(load(genes), None)

    def train(name, changed):
        other = built.copy()
        for layer in other.layers.values():
            layer[changed] = np.where(layer[changed] < 0.05, 1, 1e-30)
        other.write_h5ad(f"{name}.h5ad")
        experiments.finetune(dataset=f"{name}.h5ad", out=name, monitor="none", **QUICK)
        return [(batch.x, batch.prior.logits) for part in training_batches(name).values() for batch in part]

    same = train("same", [])
    assert_close(train("held-out", torch.cat([split["valid"], split["test"]]).tolist()), same, atol=0, rtol=0)
    assert_same_run("held-out", "same")
    assert not torch.equal(train("training", split["train"][:1].tolist())[0][0], same[0][0])


def test_features(genes, built):
    experiments.finetune(dataset=genes, out="paper", features="paper", scale="none", **QUICK)
    experiments.finetune(dataset=genes, out="full", scale="none", **QUICK)
    (paper,), (full,) = (training_batches(run)["train"] for run in ("paper", "full"))
    rows = paper.group.unique().numpy()
    targets, pca = built.var_names.get_indexer(built.obs_names[rows]), built.varm["pca"]
    assert paper.prior is None
    np.testing.assert_allclose(paper.x.view(8, 30, -1), pca + pca[targets, None], atol=1e-5)
    column = dict(zip(load(genes).feature_names["node"], full.x.T.reshape(-1, 8, 30).numpy(), strict=True))
    assert column["is_target"].argmax(1).tolist() == targets.tolist() and column["is_target"].sum() == 8
    assert (column["target_correlation"].argmax(1) // 3 == targets // 3).all()
    assert (column["frequency"] == column["frequency"][0]).all()  # never leave-one-out
    assert np.corrcoef(column["frequency"][0], (built.layers["fdr"][rows] < 0.05).mean(0))[0, 1] > 0.9999


@pytest.mark.parametrize("model", ["vecformer", "gcn", "graphtrans-gcn"])
def test_a_batch_equals_its_perturbations_one_by_one(genes, model, device):
    experiments.finetune(
        dataset=genes,
        out="run",
        model=model,
        flags=QUICK,
        prior=False,
        gpu=0 if device.type == "cuda" else None,
    )
    network, data = reopened("run")
    (batch,) = network.source.batches(data.subsets["test"], training=False)
    edges = torch.from_numpy(
        np.stack(sp.coo_array(anndata.read_h5ad(genes).varp["coexpression"]).coords)
    ).long()
    together = network.predict(data.subsets["test"])
    assert_close(together, torch.cat([network.model(Batch(x, edges)).logits for x in batch.x.split(30)]))


def test_every_verb_and_a_model_that_learns(cli, genes):
    cli.json("pretrain", "--dataset", genes, *SMALL[:8], "--out", "codes")
    arguments = ("--epochs", 60, "--lr", 0.03, "--set", "monitor=log_likelihood")
    result = cli.json("finetune", "--from", "codes", *arguments, "--out", "run")
    assert list(result["metrics"]["test"]) == [
        "des",
        "des_without_target",
        "des_at_threshold",
        "jaccard",
        "average_precision",
    ]
    assert result["metrics"]["test"]["des"] > 0.1 + max(
        rule["test"]["des"] for rule in result["rules"].values()
    )
    assert "ahead of every simple rule" in result["verdict"]
    assert cli.json("evaluate", "run") == result
    assert "target-then-frequency" in cli("evaluate", "run").stdout
    assert "target-then-frequency" in Path(cli.json("report", "run")["report"]).read_text()
    assert "would leak" in cli.error("finetune", "--from", "codes", "--seed", 1)

    # The same scores again, by way of the two tables.
    tested = anndata.read_h5ad(genes).obs_names[split_of("run")["test"].numpy()]
    cli.json("vcc", "predict", "run", "--targets", ",".join(tested), "--out", "predicted.csv")
    scored = cli.json("vcc", "score", "--predicted", "predicted.csv", "--truth", genes)
    assert scored["metrics"] == pytest.approx(result["metrics"]["test"])


def test_a_model_that_loses_is_told_so(cli, genes):
    result = cli.json(
        "finetune", "--dataset", genes, "--model", "mlp", "--epochs", 1, "--set", "features=paper"
    )
    assert "mlp does not beat" in result["verdict"] and "target-then-frequency" in result["verdict"]
    settings = json.loads(Path(result["run"], "run.json").read_text())["settings"]["encoder"]
    assert (settings["layers"], settings["hidden"], settings["dropout"]) == (2, 128, 0.2)


def test_resuming_is_exact(genes):
    arguments = {"dataset": genes, "batch_size": 3, **QUICK}
    experiments.finetune(out="whole", **arguments)
    interrupted(("finetune", 2), out="broken", **arguments)
    experiments.finetune(out="broken", resume=True)
    assert_same_run("whole", "broken")
    assert len(history("broken")) == 6


def test_compare_cross_validates_beside_the_rules(cli, genes):
    result = cli.json("compare", "--dataset", genes, "--models", "mlp", "--epochs", 2, "--out", "study")
    entries = {entry["name"]: entry for entry in result["models"]}
    assert list(entries) == [
        "mlp",
        "random",
        "expression",
        "frequency",
        "target-then-frequency",
        "target-then-evidence",
    ]
    assert len(result["seeds"]) == 5 and "5 folds" in result["method"]
    assert entries["random"]["mean"] == pytest.approx((anndata.read_h5ad(genes).layers["fdr"] < 0.05).mean())
    assert cli.json("compare", "--resume", "--out", "study") == result
    assert "target-then-frequency" in Path("study/report.html").read_text()


def test_other_screens_are_matched_by_name(cli, genes, built):
    result = cli.json("finetune", "--dataset", genes, *SMALL, "--out", "run")
    built[::-1, ::-1].copy().write_h5ad("reversed.h5ad")
    other = cli.json("evaluate", "run", "--dataset", "reversed.h5ad")
    assert other["metrics"]["test"] == pytest.approx(result["metrics"]["test"])
    assert "another kind of data" in cli.error("evaluate", "run", "--dataset", "citeseer")


def test_predict_unseen_targets_and_pairs(cli, genes, built, graph):
    renamed = built.copy()
    renamed.obs_names = ["HIDDEN", *built.obs_names[1:]]
    renamed.write_h5ad(genes)
    cli.json("finetune", "--dataset", genes, *SMALL, "--out", "run")
    cli.json("vcc", "predict", "run", "--targets", "G20, g21+G29,HIDDEN", "--out", "genes.csv")
    table = pd.read_csv("genes.csv")
    assert list(table) == ["target", "feature", "rank", "probability", "trained_on"]
    by_target = dict(list(table.groupby("target")))
    assert all(set(rows["feature"]) == set(built.var_names) for rows in by_target.values())
    assert all(rows["probability"].is_monotonic_decreasing for rows in by_target.values())
    assert by_target["G20"]["feature"].iloc[0] == "G20"
    assert set(by_target["g21+G29"]["feature"][:2]) == {"G21", "G29"}
    assert "Did you mean 'G20'" in cli.error("vcc", "predict", "run", "--targets", "G20x")
    assert "Not measured" in cli("vcc", "predict", "run", "--targets", "G20x", "--allow-unmeasured").stderr

    Path(genes).rename("moved.h5ad")
    assert "--dataset" in cli.error("vcc", "predict", "run", "--targets", "G20")
    moved = vcc.predict("run", ["G20"], dataset="moved.h5ad")
    np.testing.assert_allclose(moved["probability"], by_target["G20"]["probability"], rtol=1e-5)
    cli.json("finetune", "--dataset", graph, *SMALL, "--out", "nodes")
    assert "not trained on a gene graph" in cli.error("vcc", "predict", "nodes", "--targets", "G20")


def test_predict_takes_a_result_and_names_its_folder(genes, graph):
    result = experiments.finetune(dataset=genes, model="frequency", out="run")
    pd.testing.assert_frame_equal(vcc.predict(result, "G20"), vcc.predict("run", "G20"))
    other = experiments.finetune(dataset=graph, model="majority", out="nodes")
    with pytest.raises(VecformerError, match="The run nodes was not trained on a gene graph"):
        vcc.predict(other, "G20")


def test_files_that_are_no_usable_gene_graph(cli, built):
    generated_screen().write_h5ad("screen.h5ad")
    assert "build-graph --input" in cli.error("finetune", "--dataset", "screen.h5ad")
    built[:2].copy().write_h5ad("two.h5ad")
    assert "larger screen" in cli.error("finetune", "--dataset", "two.h5ad")
    newer = built.copy()
    newer.uns["vecformer"]["format_version"] = 2
    newer.write_h5ad("newer.h5ad")
    assert "Upgrade" in cli.error("finetune", "--dataset", "newer.h5ad")


@pytest.mark.filterwarnings("ignore:Observation names")
@pytest.mark.parametrize("form", ["{}_g{}", "{}g{}", "{}-{}", "{}_{}"])
def test_guides_stay_together_even_if_their_target_was_not_measured(built, tmp_path, form):
    guides = built[np.arange(30) % 15].copy()
    names = [*built.obs_names[:8], *(f"OTHER{number}" for number in range(7))]
    guides.obs_names = [form.format(names[row % 15], 1 + row // 15) for row in range(30)]
    guides.write_h5ad(tmp_path / "genes.h5ad")
    graph = load(tmp_path / "genes.h5ad").graph
    assert graph.origin.tolist() == [*range(15)] * 2
    assert graph.is_target.sum(1).tolist() == ([1] * 8 + [0] * 7) * 2


def test_another_spelling_of_a_trained_target_is_never_tested(cli, genes, built):
    result = cli.json("finetune", "--dataset", genes, *SMALL, "--out", "run")
    other = built.copy()
    other.obs_names, other.varm["pca"] = (
        [f"{name.lower()}_sg2" for name in built.obs_names],
        -built.varm["pca"],
    )
    other.write_h5ad("other.h5ad")
    assert "principal components" in cli("evaluate", "run", "--dataset", "other.h5ad").stderr
    assert cli.json("evaluate", "run", "--dataset", "other.h5ad")["rules"] == result["rules"]
