"""Batch sources: how some rows of a graph reach a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from vecformer_cli.core import Batch, Configurable, Options
from vecformer_cli.datasets.base import Subset
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.label_input import without_labels
from vecformer_cli.models.base import Model
from vecformer_cli.models.graphs import graph_of_node, graph_sizes
from vecformer_cli.ops.sparse import SparsePattern, take_rows
from vecformer_cli.training import team

# A batch's fields, with their names in a graph.
_FIELDS = {name: name for name in ("x", "edge_index", "edge_attr", "edge_weight")} | {"graph_index": "batch"}
SUMMARIES = ("structure", "smoothed")  # of a graph's fields, those that become a batch's extras


class BatchSource(Configurable, ABC):
    keeps_graph_on_cpu: ClassVar[bool] = False

    def __init__(self, model: Model, device: torch.device, options: Any) -> None:
        self.model, self.device, self.options = model, device, options
        # Keyed by identity. Each entry holds its key's object, so that no id is reused.
        self._graphs: dict[int, tuple[Graph, Batch]] = {}

    @abstractmethod
    def batches(self, subset: Subset, *, training: bool) -> Iterable[Batch]:
        """One pass over the subset's rows, in their order unless `training`.

        Draw what is random from torch's generator, which the loop seeds each epoch, so that a resumed run
        sees the same batches.
        """

    def unlabelled_batches(self, subset: Subset) -> Iterable[Batch]:
        """An epoch of training for an objective that reads no labels."""
        return self.batches(subset, training=True)

    def shares(self, rows: Tensor, size: int, *, training: bool) -> Sequence[Tensor]:
        """The rows in parts of at most `size`: in training shuffled, and only this process's parts.

        The parts are equal, so that no epoch ends on a noisy step, and every process gets as many.
        """
        if not training:
            return rows.tensor_split(-(-len(rows) // size))
        rows, (rank, processes) = rows[torch.randperm(len(rows))], team.place()
        count = -(-len(rows) // (size * processes)) * processes
        if processes > 1:  # from here on, each draws its own samples and dropout
            torch.manual_seed(int(torch.randint(2**62, ())) + rank)
        rows = rows.repeat(-(-count // len(rows)))[: max(count, len(rows))]  # none is left empty
        return rows.tensor_split(count)[rank::processes]

    def __str__(self) -> str:
        return "in batches"

    def prepared(self, graph: Graph) -> Batch:
        """The whole graph without its labels, moved to the device and prepared by the model once."""
        if id(graph) not in self._graphs:
            device = "cpu" if self.keeps_graph_on_cpu else self.device
            batch = Batch(**{name: graph[key].to(device) for name, key in _FIELDS.items() if key in graph})
            label_columns = graph.label_columns if "label_columns" in graph else 0
            if "structure" in graph:
                batch.dense_columns = batch.x.shape[1] - graph.own_columns
            # What is precomputed cannot be masked in each step, so it gets no label.
            batch.extras = self.extras(replace(batch, x=without_labels(batch.x, label_columns), cache={}))
            batch.extras |= {name: graph[name].to(device) for name in SUMMARIES if name in graph}
            self._graphs[id(graph)] = graph, batch
        return self._graphs[id(graph)][1]

    def extras(self, graph: Batch) -> dict[str, Tensor]:
        """What the model precomputes from a graph."""
        # Its own seed: what `prepare` draws must not depend on the epoch at which a run resumes.
        with (
            torch.random.fork_rng([self.device] if self.device.type == "cuda" else []),
            torch.no_grad(),
            torch.autocast(self.device.type, enabled=False),
        ):
            # On a CPU, torch.manual_seed takes milliseconds to note the seed for a GPU.
            (torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed)(0)
            return self.model.prepare(graph)

    def per_row(self, graph: Graph, rows: Tensor) -> dict[str, Any]:
        """The fields of a batch that have one entry per row."""
        keys = (key for key in ("y", "environment", "group") if key in graph)
        return {key: graph[key][rows].to(self.device, non_blocking=True) for key in keys}


class NodeBatchOptions(Options):
    batching: Literal["auto", "whole", "sampled", "partitions"] = "auto"
    batch_size: int | None = Field(None, ge=1)
    fanouts: Annotated[
        tuple[Annotated[int, Field(ge=1, le=10**6)], ...],
        BeforeValidator(lambda given: str(given).split(",") if isinstance(given, str | int) else given),
    ] = Field((15, 10, 5), min_length=1)
    """Neighbours per node, from the rows outwards."""


class WholeGraph(BatchSource):
    """One batch: the whole graph. Several processes would each take the same step."""

    options_class: ClassVar[type[Options]] = NodeBatchOptions

    def __init__(self, model: Model, device: torch.device, options: Any) -> None:
        super().__init__(model, device, options)
        self._batches: dict[int, tuple[Subset, Batch]] = {}

    def __str__(self) -> str:
        return "whole graph"

    def batches(self, subset: Subset, *, training: bool) -> Iterable[Batch]:
        if id(subset) not in self._batches:
            graph, rows = subset
            batch = replace(self.prepared(graph), rows=rows.to(self.device), **self.per_row(graph, rows))
            self._batches[id(subset)] = subset, batch
        return [self._batches[id(subset)][1]]


class GraphBatchOptions(Options):
    batch_size: int = Field(128, ge=1)


class GraphBatches(BatchSource):
    """Up to `batch_size` whole graphs at a time, shuffled in training.

    They are never sorted by size: size can predict the label, and BatchNorm would see it.
    """

    options_class = GraphBatchOptions

    def batches(self, subset: Subset, *, training: bool) -> Iterator[Batch]:
        for some in self.shares(subset.rows, self.options.batch_size, training=training):
            batch = _select_graphs(self.prepared(subset.graph), some.to(self.device))
            yield replace(batch, **self.per_row(subset.graph, some))


def _members(whole: Batch) -> tuple[SparsePattern, SparsePattern]:
    """Each graph's nodes, and each graph's edges."""

    def grouped(group: Tensor) -> SparsePattern:
        members = torch.arange(len(group), device=group.device)
        return SparsePattern.sort(group, members, (len(graph_sizes(whole)), len(group)))[0]

    return grouped(graph_of_node(whole)), grouped(graph_of_node(whole)[whole.edge_index[0]])


def _select_graphs(whole: Batch, graphs: Tensor) -> Batch:
    nodes, edges = (members.select(graphs) for members in whole.cached(_members))
    moved_by = nodes.row_starts[:-1] - whole.cached(_members)[0].row_starts[graphs]
    return Batch(
        take_rows(whole.x, nodes.columns),
        whole.edge_index[:, edges.columns] + moved_by[edges.rows],
        rows=torch.arange(len(graphs), device=graphs.device),
        edge_attr=None if whole.edge_attr is None else whole.edge_attr[edges.columns],
        edge_weight=None if whole.edge_weight is None else whole.edge_weight[edges.columns],
        graph_index=nodes.rows,
        extras={name: values[nodes.columns] for name, values in whole.extras.items()},
    )
