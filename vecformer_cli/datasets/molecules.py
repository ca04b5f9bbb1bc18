"""The ogbg-mol* datasets of the Open Graph Benchmark (Hu et al., 2020), on their official splits.

They are read from their CSV files. ogb's own loaders ask questions on stdin and unpickle a cache,
so of ogb only the feature sizes and the evaluator are used.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from vecformer_cli.core import Predictions, Task
from vecformer_cli.datasets.base import Dataset, Loader, is_labelled
from vecformer_cli.datasets.collection import make_collection, one_hot
from vecformer_cli.datasets.download import Folder, locate_folder
from vecformer_cli.datasets.sources import MOLECULES
from vecformer_cli.datasets.splits import PARTS, split_from_arrays
from vecformer_cli.files import reading

_METRICS = {"rocauc": "roc_auc", "ap": "average_precision", "rmse": "rmse"}


def import_ogb(module: str) -> ModuleType:
    """Importing ogb starts a thread that contacts PyPI, unless its import of `outdated` fails."""
    before = sys.modules.pop("outdated", None)
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        return import_module(module)
    finally:
        del sys.modules["outdated"]
        if before:
            sys.modules["outdated"] = before


class Molecules(Loader):
    """Molecular properties, with atom and bond features."""

    level = "graph"

    def load(self, seed: int) -> Dataset:
        folder = locate_folder(MOLECULES[self.name], "raw/edge.csv.gz", self.data_dir)
        evaluator = import_ogb("ogb.graphproppred").Evaluator(self.name)
        sizes = import_ogb("ogb.utils.features")
        node_counts, edge_counts = (_table(folder, f"raw/num-{of}-list")[:, 0] for of in ("node", "edge"))
        atoms, bonds, ends = (_table(folder, f"raw/{name}") for name in ("node-feat", "edge-feat", "edge"))
        with reading(folder, "Its files do not belong together; replace them."):
            task, y = _task(_table(folder, "raw/graph-label", np.float32), evaluator)
            if (len(y), len(atoms), len(bonds)) != (len(node_counts), node_counts.sum(), edge_counts.sum()):
                raise ValueError("the counts of graphs, nodes or edges differ between them")
            if (
                (ends < 0) | (ends >= node_counts.repeat(edge_counts)[:, None])
            ).any() or not node_counts.all():
                raise ValueError("an edge names a node outside its graph, or a graph has no node")
            graph = make_collection(
                np.arange(len(y)).repeat(node_counts),
                one_hot(atoms, sizes.get_atom_feature_dims()),
                ends.T + (node_counts.cumsum() - node_counts).repeat(edge_counts),
                one_hot(bonds, sizes.get_bond_feature_dims()),
                y,
            )
            listed = {part: _table(folder, f"split/scaffold/{part}")[:, 0] for part in PARTS}
            labelled = is_labelled(graph.y).numpy()
            split = split_from_arrays({part: rows[labelled[rows]] for part, rows in listed.items()}, graph.y)
        metric = _METRICS[evaluator.eval_metric]
        return Dataset(
            task,
            graph,
            {"scaffold": split},
            metrics=(metric, "accuracy", "macro_f1") if task.has_classes else (metric,),
            scorers={metric: partial(_official_score, evaluator)},
            batch_source="graphs",
        )


def _table(folder: Folder, name: str, dtype: type = np.int64) -> np.ndarray:
    file = folder / f"{name}.csv.gz"
    with reading(file), file.open("rb") as content:
        # In a file of one label column, an empty line is a missing label.
        return pd.read_csv(
            content, header=None, compression="gzip", dtype=dtype, skip_blank_lines=False
        ).to_numpy()


def _task(labels: np.ndarray, evaluator: Any) -> tuple[Task, np.ndarray]:
    if labels.shape[1] != evaluator.num_tasks:
        raise ValueError(f"there are {labels.shape[1]} label columns where {evaluator.num_tasks} are needed")
    if evaluator.eval_metric != "rmse" and evaluator.num_tasks == 1:
        return Task.of_classes("01", "graph"), np.nan_to_num(labels[:, 0], nan=-1).astype(np.int64)
    columns = tuple(map(str, range(evaluator.num_tasks)))
    return Task(
        "regression" if evaluator.eval_metric == "rmse" else "multilabel", columns, "graph"
    ), labels.copy("C")


def _official_score(evaluator: Any, predictions: Predictions) -> float | None:
    scores, y = predictions.by_column()
    try:
        return float(evaluator.eval({"y_true": y, "y_pred": scores})[evaluator.eval_metric])
    except RuntimeError:  # no column has both outcomes
        return None
