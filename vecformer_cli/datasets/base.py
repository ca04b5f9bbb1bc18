"""What a dataset states, and how one is found by name or by path."""

from __future__ import annotations

import hashlib
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from vecformer_cli import registry
from vecformer_cli.core import Configurable, Kind, Level, Predictions, Task, VecformerError
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.settings.run import is_path

log = logging.getLogger(__name__)

Split = Mapping[str, Tensor]  # the rows of `train`, `valid` and `test`

NO_TASK = Task("regression", ("no label",))  # for pretraining alone

DEFAULT_METRICS: dict[Kind, tuple[str, ...]] = {
    "multiclass": ("accuracy", "macro_f1"),
    "binary": ("accuracy", "macro_f1", "roc_auc", "average_precision"),
    "multilabel": ("roc_auc",),
    "regression": ("rmse", "r2"),
}


class Subset(NamedTuple):
    """Some rows of one graph."""

    graph: Graph
    rows: Tensor


class FittedFeatures(ABC):
    """Features that must be learned from the data. They are fitted once, and the run stores the outcome."""

    uses_labels: bool = False

    @abstractmethod
    def fit(self, split: Split) -> Any:
        """What `apply` needs, as JSON values. Of the labels, only the training rows' may be read."""

    @abstractmethod
    def apply(self, graph: Graph, fitted: Any) -> Graph:
        """A copy of `graph` with its features. `fitted` may come from other data of this kind."""

    def review(self, fitted: Any, split: Split) -> None:  # noqa: B027
        """Warn of whatever is amiss for training on this split."""

    def digest(self) -> bytes:
        """Of what the features are made from, if the graph does not hold it."""
        return b""


Rule = Callable[[Any, Tensor], Tensor]  # from what was fitted and some rows to their logits


@dataclass(frozen=True)
class Dataset:
    """A `Graph`, or PyG's `Data`, has `x` (dense or sparse CSR), `edge_index`, `y` and perhaps `edge_attr` or
    `edge_weight`.

    It may also have, per row: `environment`, for objectives; `group`, for metrics; `origin`, which is
    equal for copies of one row; and `key`: two hashes, of which the second is equal in other data for the
    same example. Without it, rows are known again by their ids and content.
    Several graphs are one with an ascending `batch`.
    """

    task: Task
    graph: Graph  # all that training may see
    splits: Mapping[str, Split]  # the ways to split `graph`, by name; the first is the default
    held_out: Mapping[str, Subset] = field(default_factory=dict)  # scored, never trained on
    strict: bool = False  # whether held-out rows count only if they are copies of test rows alone
    metrics: tuple[str, ...] = ()  # the first picks the best epoch; none means the task's usual ones
    scorers: Mapping[str, Callable[[Predictions], float | None]] = field(default_factory=dict)
    """The dataset's own code for a metric. Unless a registered one has the name, higher is better."""
    feature_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Of the `node` and `edge` columns, if other data is to be matched by name. `a=b` is a one-hot column."""
    batch_source: str = "whole-graph"
    fitted_features: FittedFeatures | None = None
    rules: Mapping[str, Rule | type] = field(default_factory=dict)
    """Scored beside every model: functions, or `Estimator` classes that need no fit."""
    ids: Any = None  # what the user calls each row, as an Arrow array; by default its number
    settled: Mapping[str, Any] = field(default_factory=dict)  # options that the loader had to guess
    columns: int = 0  # of features, with a category as one, if `graph.x` does not show that
    folds: int = 0  # if it has so few rows that a comparison should cross-validate
    periods: Mapping[str, Tensor] = field(default_factory=dict)
    """Under a split by time, a mask of the nodes that `train` and `valid` may each see."""

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self.metrics or DEFAULT_METRICS[self.task.kind]

    @property
    def has_plain_graphs(self) -> bool:
        """Whether its rows are the nodes of one graph, or whole graphs, and reach a model as they are."""
        return self.batch_source == ("graphs" if self.task.level == "graph" else "whole-graph")

    def subsets(self, split: Split) -> dict[str, Subset]:
        """Every named set of rows, with `<name>-unseen` for held-out rows that have no copy in `train`."""
        subsets = {name: Subset(self.graph, rows) for name, rows in split.items()}
        for name, is_known in self.periods.items():
            if len(split[name]):
                subsets[name] = _within(self.graph, is_known.index_fill(0, split[name], True), split[name])
        for name, (graph, rows) in self.held_out.items():
            subsets[name] = Subset(graph, rows)
            if "origin" in graph:
                has_twin = torch.isin(graph.origin[rows], self.graph.origin[split["train"]])
                if self.strict:
                    is_test = torch.isin(graph.origin[rows], self.graph.origin[split["test"]])
                    subsets[name] = Subset(graph, rows[is_test & ~has_twin])
                else:
                    subsets[f"{name}-unseen"] = Subset(graph, rows[~has_twin])
        return subsets

    def fingerprint(self) -> str:
        """A digest of the features, edges and labels that training sees."""
        others = (value for key, value in sorted(self.graph.items()) if key != "x" and torch.is_tensor(value))
        digest = digest_of(self.graph.x, *others)
        digest.update(json.dumps(self.feature_names).encode())
        digest.update(self.fitted_features.digest() if self.fitted_features else b"")
        return digest.hexdigest()


def _within(graph: Graph, is_kept: Tensor, rows: Tensor) -> Subset:
    """The subgraph of some nodes, whose numbers in the whole are its `nodes`."""
    places, edges = is_kept.cumsum(0) - 1, is_kept[graph.edge_index].all(0)
    part = Graph(
        **{key: graph[key][is_kept] for key in ("x", "y", "environment") if key in graph},
        **{key: graph[key][edges] for key in ("edge_weight", "edge_attr") if key in graph},
        edge_index=places[graph.edge_index[:, edges]],
        nodes=is_kept.nonzero()[:, 0],
    )
    return Subset(part, places[rows])


def digest_of(x: Tensor, *others: Tensor) -> Any:
    """A SHA-256 of dense or sparse features, and of dense tensors."""
    features = (x.crow_indices(), x.col_indices(), x.values()) if x.is_sparse_csr else (x,)
    digest = hashlib.sha256(str(tuple(x.shape)).encode())
    for tensor in (*features, *others):
        digest.update(tensor.contiguous().numpy().data)
    return digest


def is_labelled(y: Tensor) -> Tensor:
    """Per row, whether it has any label."""
    return ~y.isnan().all(1) if y.is_floating_point() else y >= 0


def no_labels(task: Task, rows: int) -> Tensor:
    return torch.full((rows,), -1) if task.has_classes else torch.full((rows, len(task.outputs)), torch.nan)


class Purpose(NamedTuple):
    """What the data is loaded for. A loader need not heed it."""

    split: str | None = None  # the one asked for
    task: Task | None = None  # that of the trained run which will read the data
    reads_labels: bool = True

    @property
    def to_predict(self) -> Task | None:
        """The task, if the data is only to be predicted, so that it need have no labels."""
        return None if self.reads_labels else self.task


class Loader(Configurable, ABC):
    """Makes the dataset `name`. One class may be registered under several names."""

    level: ClassVar[Level] = "node"  # of the task that it will state; presets depend on it
    settings: ClassVar[Mapping[str, Any]] = {}  # defaults on this data, for every model alike
    models: ClassVar[tuple[str, ...]] = ()  # what `compare` trains here, if not the usual ones
    predict_command: ClassVar[str] = ""  # if a row has many predictions, so that `predict` cannot serve

    def __init__(
        self, name: str, options: Any, data_dir: Path | None, purpose: Purpose | None = None
    ) -> None:
        self.name, self.options, self.data_dir = name, options, data_dir
        self.purpose = purpose or Purpose()

    @abstractmethod
    def load(self, seed: int) -> Dataset:
        """`seed` draws whatever is random, splits included."""


class Opener(Loader):
    """A loader for a kind of path, which it gets as `name`."""

    @staticmethod
    @abstractmethod
    def claims(path: Path) -> bool: ...


def find_loader(name: str) -> type[Loader]:
    if not is_path(name):
        return registry.datasets.load(name, Loader)
    if not Path(name).exists():
        raise VecformerError(f"The dataset {name} does not exist. Give its path with --dataset.")
    for kind in registry.openers.names():
        try:
            opener = registry.openers.load(kind, Opener)
        except registry.BrokenPluginError as error:
            log.warning("%s", error)
            continue
        if opener.claims(Path(name)):
            return opener
    kinds = ", ".join(registry.openers.names())
    raise VecformerError(f"Cannot open {name} as a dataset. The kinds of path known: {kinds}.")
