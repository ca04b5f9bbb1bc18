"""Each of vecformer's verbs as a plain script on stock PyG, or on scanpy and illico: the peers of speed.py.

    python benchmarks/stock_verbs.py VERB INPUT FOLDER EPOCHS [warm]

It prints JSON with the seconds that the verb took after its imports, and with `warm` after a first call.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

WIDTH, TRIALS = 128, 3
Verbs = dict[str, Callable[[], object]]


def graph_verbs(source: str, folder: Path, epochs: int) -> Verbs:
    import torch
    import torch.nn.functional as F
    from stock_pyg import CONVOLUTIONS, StockGNN, StockVecFormer
    from torch_geometric.data import Data
    from torch_geometric.utils import to_undirected

    def load() -> Data:
        x, edges, y = (
            torch.from_numpy(np.load(source)[name]) for name in ("node_features", "edges", "node_labels")
        )
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
        train, valid, test = order.tensor_split([int(0.6 * len(x)), int(0.8 * len(x))])
        return Data(x, to_undirected(edges.T), y=y, train_rows=train, valid_rows=valid, test_rows=test)

    def vecformer(graph: Data, weights: str = "") -> StockVecFormer:
        model = StockVecFormer(graph.num_features, int(graph.y.max()) + 1, WIDTH)
        if weights:
            model.load_state_dict(torch.load(folder / weights))
        return model

    @torch.no_grad()
    def accuracy(model: StockGNN, graph: Data, rows: torch.Tensor) -> float:
        return float((model.eval()(graph).argmax(1) == graph.y)[rows].float().mean())

    def fit(model: StockGNN, graph: Data, lr: float = 0.005) -> float:
        optimiser, best, kept = torch.optim.Adam(model.parameters(), lr), -1.0, {}
        for _ in range(epochs):
            optimiser.zero_grad()
            F.cross_entropy(model.train()(graph)[graph.train_rows], graph.y[graph.train_rows]).backward()
            optimiser.step()
            if (score := accuracy(model, graph, graph.valid_rows)) > best:
                best, kept = score, deepcopy(model.state_dict())
        model.load_state_dict(kept)
        return best

    def pretrain() -> None:
        model = vecformer(graph := load())
        decoders = torch.nn.ModuleList(
            torch.nn.Linear(WIDTH, size) for size in (graph.num_features, WIDTH, WIDTH)
        )
        optimiser = torch.optim.Adam([*model.parameters(), *decoders.parameters()])
        for _ in range(epochs):
            f, s = model.quantise(h := model.encode(graph))
            x_hat, y_hat, h_hat = (
                decoder(z) for decoder, z in zip(decoders, (f, s, model.fuse(f, s)), strict=True)
            )
            on_edges = (y_hat[graph.edge_index[0]] * y_hat[graph.edge_index[1]]).sum(1).sigmoid()
            on_pairs = (y_hat * y_hat[torch.randperm(len(h))]).sum(1).sigmoid()
            errors = (
                1 - F.cosine_similarity(graph.x, x_hat),
                1 - F.cosine_similarity(h.detach(), h_hat),
                1 - on_edges,
                on_pairs,
            )
            optimiser.zero_grad()
            torch.stack([error.square().mean() for error in errors]).sum().backward()
            optimiser.step()
        torch.save(model.state_dict(), folder / "pretrained.pt")

    def finetune() -> float:
        fit(model := vecformer(graph := load(), "pretrained.pt"), graph)
        torch.save(model.state_dict(), folder / "trained.pt")
        return accuracy(model, graph, graph.test_rows)

    def evaluate() -> float:
        return accuracy(vecformer(graph := load(), "trained.pt"), graph, graph.test_rows)

    @torch.no_grad()
    def write(read: Callable[[StockVecFormer, Data], torch.Tensor]) -> None:
        pd.DataFrame(read(vecformer(graph := load(), "trained.pt").eval(), graph).numpy()).to_csv(
            folder / "out.csv"
        )

    def gnn(graph: Data, kind: str) -> StockGNN:
        return StockGNN(graph.num_features, int(graph.y.max()) + 1, WIDTH, kind)

    def compare() -> list[tuple[float, float]]:
        graph = load()
        return [
            (fit(model := gnn(graph, kind), graph), accuracy(model, graph, graph.test_rows))
            for kind in CONVOLUTIONS
        ]

    def tune() -> None:
        import optuna

        graph = load()
        optuna.create_study(direction="maximize").optimize(
            lambda trial: fit(gnn(graph, "gcn"), graph, trial.suggest_float("lr", 2e-4, 2e-2, log=True)),
            TRIALS,
        )

    return {
        **{verb.__name__: verb for verb in (pretrain, finetune, evaluate, compare, tune)},
        "predict": lambda: write(lambda model, graph: model(graph).softmax(1)),
        "embed": lambda: write(StockVecFormer.hidden),
    }


def gene_verbs(source: str, folder: Path) -> Verbs:
    import illico
    import scanpy
    from scipy.stats import false_discovery_control

    def tested() -> tuple[Any, pd.DataFrame]:
        screen = scanpy.io.read_h5ad(source)
        screen.X.indptr, screen.X.indices = (
            each.astype(np.int32) for each in (screen.X.indptr, screen.X.indices)
        )  # illico's type
        scanpy.pp.normalize_total(screen)
        scanpy.pp.log1p(screen)
        tests = illico.asymptotic_wilcoxon(
            screen, True, "target_gene", "non-targeting", scanpy.settings.n_jobs
        )
        return screen, tests.assign(
            fdr=tests["p_value"].fillna(1).groupby(level=0).transform(false_discovery_control)
        )

    def build_graph() -> None:
        screen, tests = tested()
        genes = screen[screen.obs["target_gene"] == "non-targeting"].copy().T
        genes.X = genes.X.toarray()
        scanpy.pp.pca(genes, 128)
        genes.obsm["neighbours"] = np.argpartition(-np.nan_to_num(np.corrcoef(genes.X)), 21)[:, :21]
        genes.obsm["fdr"], genes.X = tests["fdr"].unstack(0).to_numpy(), None
        genes.write_h5ad(folder / "peer.h5ad")

    scanpy.settings.n_jobs = os.cpu_count()
    return {"labels": lambda: tested()[1].to_csv(folder / "out.csv"), "build-graph": build_graph}


if __name__ == "__main__":
    verb, source, folder, epochs, *warm = sys.argv[1:]
    verbs = (
        gene_verbs(source, Path(folder))
        if source.endswith(".h5ad")
        else graph_verbs(source, Path(folder), int(epochs))
    )
    for _ in range(1 + len(warm)):
        start = time.perf_counter()
        with redirect_stdout(sys.stderr):
            verbs[verb]()
    print(json.dumps({"seconds": time.perf_counter() - start}))
