"""The ogbg-mol* datasets of the Open Graph Benchmark (Hu et al., 2020), on their official splits.

They are read from their CSV files. ogb's own loaders ask questions on stdin and unpickle a cache,
so of ogb only the feature sizes and the evaluator are used.
"""

from functools import partial
from typing import Any

import numpy as np

from vecformer_cli.core import Predictions, Task
from vecformer_cli.datasets.base import Dataset, Loader
from vecformer_cli.datasets.benchmarks.download import locate_folder
from vecformer_cli.datasets.benchmarks.sources import MOLECULES
from vecformer_cli.datasets.formats.ogb import import_ogb, read_graphs, read_part, read_split
from vecformer_cli.files import reading

_METRICS = {"rocauc": "roc_auc", "ap": "average_precision", "rmse": "rmse"}


class Molecules(Loader):
    """Molecular properties, with atom and bond features."""

    level = "graph"

    def load(self, seed: int) -> Dataset:
        folder = locate_folder(MOLECULES[self.name], "raw/edge.csv.gz", self.data_dir)
        evaluator = import_ogb("ogb.graphproppred").Evaluator(self.name)
        with reading(folder, "Its files do not belong together; replace them."):
            task, y = _task(read_part(folder, "raw/graph-label", np.float32), evaluator)
            graph = read_graphs(folder, y, molecules=True)
            splits = {"scaffold": read_split(folder, "scaffold", graph.y)}
        metric = _METRICS[evaluator.eval_metric]
        metrics = (metric, "accuracy", "macro_f1") if task.has_classes else (metric,)
        scorers = {metric: partial(_official_score, evaluator)}
        return Dataset(task, graph, splits, metrics=metrics, scorers=scorers, batch_source="graphs")


def _task(labels: np.ndarray, evaluator: Any) -> tuple[Task, np.ndarray]:
    if labels.shape[1] != evaluator.num_tasks:
        raise ValueError(f"there are {labels.shape[1]} label columns where {evaluator.num_tasks} are needed")
    if evaluator.eval_metric != "rmse" and evaluator.num_tasks == 1:
        return Task.of_classes("01", "graph"), np.nan_to_num(labels[:, 0], nan=-1).astype(np.int64)
    columns = tuple(map(str, range(evaluator.num_tasks)))
    task = Task("regression" if evaluator.eval_metric == "rmse" else "multilabel", columns, "graph")
    return task, labels.copy("C")


def _official_score(evaluator: Any, predictions: Predictions) -> float | None:
    scores, y = predictions.by_column()
    try:
        return float(evaluator.eval({"y_true": y, "y_pred": scores})[evaluator.eval_metric])
    except RuntimeError:  # no column has both outcomes
        return None
