"""The feature encoding: fitted on what training sees, stored in the run, applied to any graph."""

import logging
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from vecformer_cli.core import Options, VecformerError, Widths, some_of
from vecformer_cli.datasets import position, structure, summaries
from vecformer_cli.datasets.base import Dataset, Split
from vecformer_cli.datasets.drift import describe_drift, name_features, profile_of
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.graphs import to_scipy
from vecformer_cli.datasets.unstable import by_column, unstable_features
from vecformer_cli.ops.sparse import csr_tensor, take_rows, with_values
from vecformer_cli.ops.spill import BLOCK_ROWS, large_empty

log = logging.getLogger(__name__)

ColumnNames = Mapping[str, Sequence[str]]


class EncodingOptions(Options):
    scale: Literal["max", "rms", "none"] = "max"
    label_input: float = Field(0, ge=0, lt=1)
    """Above 0, the training labels are features too. Each step shows this share, and learns from the rest."""
    structure: Literal["auto", "none", "roles", "all"] = "auto"
    """Adds each node's `roles` to its features, or with `all` its position too. `auto` is `all` on a graph
    without features, and otherwise `none`."""
    position_dropout: float = Field(0.5, ge=0, lt=1)
    """This share of the steps see no positions, so that the model also serves on a wholly new graph."""
    unstable: Literal["drop", "keep"] = "drop"
    """What becomes of features whose tie to the label differs between the training environments."""


def _empty() -> Tensor:
    return torch.zeros(0)


@dataclass(frozen=True)
class FeatureEncoding:
    """Divides each column by its largest magnitude or its root mean square, so zeros stay zero.

    It also standardises a regression's labels, so that their unit does not matter.
    """

    node_divisors: Tensor
    edge_divisors: Tensor
    label_moments: Tensor  # each label column's mean and deviation in training; empty unless a regression
    profile: Tensor  # of the graph before it is divided, to measure drift from
    names: ColumnNames
    fitted: Any = None  # by the dataset's `fitted_features`
    label_columns: int = 0  # with `label_input`, as is the next
    known_labels: Tensor = field(default_factory=lambda: torch.zeros(2, 0, dtype=torch.long))  # rows, classes
    role_moments: Tensor = field(default_factory=_empty)  # with `structure`, as may be the next
    positions: Tensor = field(default_factory=_empty)  # by row of the training data
    dropped: Tensor = field(default_factory=_empty)  # a mask of the unstable features, if there are any

    @classmethod
    def fit(cls, dataset: Dataset, split: Split, options: EncodingOptions) -> Self:
        """In a node task, on the graph that training sees. In a graph task, on the training graphs.

        What it takes from the labels and holds by row is left to `for_rows`, as a pretrained run's encoding
        meets new ones.
        """
        graph, fitted = dataset.subsets(split)["train"].graph if dataset.periods else dataset.graph, None
        if dataset.fitted_features:
            fitted = dataset.fitted_features.fit(split)
            graph = dataset.fitted_features.apply(graph, fitted)
        seen = torch.ones(len(graph.x), dtype=torch.bool)
        if dataset.task.level == "graph":
            seen = torch.isin(graph.batch, split["train"])
        for_edges = torch.ones(0)
        if "edge_attr" in graph:
            for_edges = column_divisors(graph.edge_attr, seen[graph.edge_index[0]], options.scale)
        for_nodes, profile = column_divisors(graph.x, seen, options.scale), profile_of(graph)
        columns = _label_columns(dataset) if options.label_input else 0
        encoding = cls(for_nodes, for_edges, _empty(), profile, dataset.feature_names, fitted, columns)
        is_featureless = graph.get("is_featureless") or not profile[2, :-1].any()
        wanted = options.structure if options.structure != "auto" else "all" if is_featureless else "none"
        if wanted == "none" or not dataset.has_plain_graphs:
            return encoding
        # Positions mean nothing on other graphs.
        has_positions = wanted == "all" and dataset.task.level == "node" and not dataset.held_out
        positions = torch.zeros(int(has_positions), position.WIDTH)
        return replace(encoding, role_moments=summaries.role_moments(graph, seen), positions=positions)

    def for_rows(self, dataset: Dataset, split: Split, options: EncodingOptions, *, labelled: bool) -> Self:
        encoding = self._with_labels(dataset, split) if labelled else self
        if len(self.positions):
            graph = dataset.subsets(split)["train"].graph
            encoding = replace(encoding, positions=summaries.positions_by_row(graph, len(dataset.graph.y)))
        is_tested = labelled and options.unstable == "drop" and "environment" in dataset.graph
        is_tested &= dataset.task.level == "node" and dataset.has_plain_graphs
        return replace(encoding, dropped=self._unstable(dataset, split) if is_tested else _empty())

    def _unstable(self, dataset: Dataset, split: Split) -> Tensor:
        graph, rows = self.apply(dataset.graph, dataset), split["train"]
        x, columns = take_rows(graph.x, rows), self._columns(graph)
        matrix = to_scipy(x) if x.is_sparse_csr else x.numpy()
        found = unstable_features(
            matrix, graph.y[rows].numpy(), graph.environment[rows].numpy(), dataset.task
        )
        if not (is_dropped := torch.from_numpy(by_column(found, columns))).any():
            return _empty()
        log.warning(
            "Leaving out %s, whose tie to the label differs between the training environments and may break "
            "in the next. --set unstable=keep keeps them.",
            some_of(name_features(is_dropped, columns)),
        )
        return is_dropped

    def _columns(self, encoded: Graph) -> Sequence[tuple[str, int]]:
        named = encoded.get("columns") or [(name, 1) for name in self.names.get("node", ())]
        return named or [("the features", len(self.node_divisors))]

    def _with_labels(self, dataset: Dataset, split: Split) -> Self:
        if not self.label_columns:
            return replace(self, label_moments=_label_moments(dataset, split))
        known = torch.stack([split["train"], dataset.graph.y[split["train"]]])
        return replace(self, label_columns=_label_columns(dataset), known_labels=known)

    @property
    def features(self) -> Widths:
        added = len(self.role_moments) and structure.ROLES + len(self.position_columns)
        return Widths(len(self.node_divisors) + added + self.label_columns, len(self.edge_divisors))

    @property
    def position_columns(self) -> range:
        first = len(self.node_divisors) + structure.ROLES
        return range(first, first + position.WIDTH * bool(len(self.positions)))

    @property
    def knows_nodes(self) -> bool:
        """Whether it holds anything for particular nodes, which must then be found again in other data."""
        return bool(len(self.positions) or self.known_labels.numel())

    def apply(self, graph: Graph, dataset: Dataset) -> Graph:
        """`graph` is one of the dataset's. What a model reads besides is left to `completed`."""
        if (dataset.fitted_features is None) != (self.fitted is None):
            raise VecformerError("The run was trained on another kind of data. Give it data of its own kind.")
        if dataset.fitted_features:
            graph = dataset.fitted_features.apply(graph, self.fitted)
        encoded, names = copy(graph), dataset.feature_names
        encoded.x = self._encode("node", graph.x, self.node_divisors, names)
        edge_attr = graph.edge_attr if "edge_attr" in graph else torch.zeros(graph.num_edges, 0)
        edge_attr = self._encode("edge", edge_attr, self.edge_divisors, names)
        encoded.edge_attr = edge_attr if edge_attr.shape[1] else None
        if len(self.label_moments) and graph.y.shape[1:] == self.label_moments.shape[1:]:
            encoded.y = ((graph.y - self.label_moments[0]) / self.label_moments[1]).float()
        return encoded

    def completed(self, encoded: Graph, training_rows: Tensor) -> Graph:
        """A copy without the unstable features, and with the structure and the known labels.

        `training_rows` has, for each node of the dataset, its row in training or -1.
        """
        full, earlier = copy(encoded), training_rows[encoded.get("nodes", slice(None))]
        if len(self.dropped):
            full.x = _divided(full.x, torch.where(self.dropped, torch.inf, 1))
        if len(self.role_moments):
            full = summaries.with_structure(full, self.role_moments, self.positions, earlier)
        if self.label_columns:
            rows, classes = self.known_labels
            by_row = torch.full((int(torch.cat([rows, training_rows]).max()) + 2,), -1)
            by_row[rows] = classes
            full.x = summaries.with_columns(full.x, by_row[earlier, None] == torch.arange(self.label_columns))
            full.label_columns, full.own_columns = self.label_columns, encoded.x.shape[1]
        return full

    def in_label_units(self, values: Tensor) -> Tensor:
        return values * self.label_moments[1] + self.label_moments[0] if len(self.label_moments) else values

    def drift(self, encoded: Graph) -> list[str]:
        """How a graph that `apply` returned differs from the training one."""
        profile = profile_of(encoded)
        profile[1:, :-1] *= self.node_divisors
        return describe_drift(self.profile, profile, self._columns(encoded))

    def _encode(self, of: str, x: Tensor, divisors: Tensor, names: ColumnNames) -> Tensor:
        if self.names.get(of) and names.get(of):
            x = _match_columns(x, names[of], self.names[of], of)
        if x.shape[1] != len(divisors):
            raise VecformerError(
                f"The run was trained on {len(divisors)} features per {of}, but this data has {x.shape[1]}. "
                "Give it data with the same columns, or train a new run."
            )
        return _divided(x, divisors)


def _divided(x: Tensor, divisors: Tensor) -> Tensor:
    if x.is_sparse_csr:
        return with_values(x, x.values().float() / divisors[x.col_indices()])
    return torch.div(x.float(), divisors, out=large_empty(*x.shape))


def _label_columns(dataset: Dataset) -> int:
    if dataset.task.level != "node" or not dataset.task.has_classes:
        raise VecformerError(
            "label_input needs nodes with classes, also in pretraining. Name them with --label, or leave it "
            "out."
        )
    if dataset.held_out:
        raise VecformerError("The held-out graphs have no training label for label_input. Leave it out.")
    return len(dataset.task.outputs)


def _label_moments(dataset: Dataset, split: Split) -> Tensor:
    if dataset.task.kind != "regression":
        return torch.zeros(0)
    y = dataset.graph.y[split["train"]].double()
    deviation = (y - y.nanmean(0)).square().nanmean(0).sqrt().nan_to_num()
    return torch.stack([y.nanmean(0).nan_to_num(), deviation.masked_fill(deviation == 0, 1)])


def _match_columns(x: Tensor, names: Sequence[str], wanted: Sequence[str], of: str) -> Tensor:
    """Only a one-hot column may be absent: it is then all zero."""
    if list(names) == list(wanted):
        return x
    place, present = {name: index for index, name in enumerate(wanted)}, set(names)
    faults = [f"has '{name}', which the run never saw" for name in names if name not in place]
    faults += [f"lacks '{name}'" for name in wanted if name not in present and "=" not in name]
    if faults:
        raise VecformerError(f"Among its {of} features, this data {faults[0]}. Mend that, or train anew.")
    places = torch.tensor([place[name] for name in names])
    if x.is_sparse_csr:
        columns, rows = places[x.col_indices()], torch.repeat_interleave(x.crow_indices().diff())
        order = (rows * len(wanted) + columns).argsort()  # within a row, CSR's columns must ascend
        return csr_tensor(x.crow_indices(), columns[order], x.values()[order], (len(x), len(wanted)))
    return x.new_zeros(len(x), len(wanted)).index_copy_(1, places, x)


def column_divisors(x: Tensor, seen: Tensor, scale: str) -> Tensor:
    """From the rows that `seen` marks. A column that is zero in all of them is left as it is."""
    if scale == "none" or not seen.any():
        return torch.ones(x.shape[1])
    reduction = "amax" if scale == "max" else "sum"
    measure = torch.abs if scale == "max" else lambda values: values.double().square()
    if x.is_sparse_csr:
        values = measure(x.values() * seen.repeat_interleave(x.crow_indices().diff()))
        sizes = values.new_zeros(x.shape[1]).scatter_reduce_(0, x.col_indices().long(), values, reduction)
    else:
        blocks = zip(x.split(BLOCK_ROWS), seen.split(BLOCK_ROWS), strict=True)
        reduce = getattr(torch, reduction)
        per_block = [reduce(measure(block * marks[:, None]), 0) for block, marks in blocks]
        sizes = reduce(torch.stack(per_block), 0)
    divisors = (sizes if scale == "max" else (sizes / seen.sum()).sqrt()).float()
    return divisors.masked_fill(divisors == 0, 1)
