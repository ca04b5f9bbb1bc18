"""Batch sources: how some rows of a graph reach a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch_geometric.data import Data

from vecformer_cli.core import Batch, Configurable, Options
from vecformer_cli.datasets.base import Subset
from vecformer_cli.models.base import Model
from vecformer_cli.models.graphs import graph_of_node, graph_sizes
from vecformer_cli.ops.sparse import SparsePattern, csr_tensor


class BatchSource(Configurable, ABC):
    def __init__(self, model: Model, device: torch.device, options: Any) -> None:
        self.model, self.device, self.options = model, device, options
        # Keyed by identity. Each entry holds its key's object, so that no id is reused.
        self._graphs: dict[int, tuple[Data, Batch]] = {}

    @abstractmethod
    def batches(self, subset: Subset, *, training: bool) -> Iterable[Batch]:
        """One pass over the subset's rows, in their order unless `training`.

        Draw what is random from torch's generator, which the loop seeds each epoch, so that a resumed run
        sees the same batches.
        """

    def prepared(self, graph: Data) -> Batch:
        """The whole graph without its labels, moved to the device and prepared by the model once."""
        if id(graph) not in self._graphs:
            fields = {name: name for name in ("x", "edge_index", "edge_attr", "edge_weight")} | {
                "graph_index": "batch"
            }
            batch = Batch(
                **{name: graph[key].to(self.device) for name, key in fields.items() if key in graph}
            )
            batch.extras = self.extras(batch)
            self._graphs[id(graph)] = graph, batch
        return self._graphs[id(graph)][1]

    def extras(self, graph: Batch) -> dict[str, Tensor]:
        """What the model precomputes from a graph."""
        # Its own seed: what `prepare` draws must not depend on the epoch at which a run resumes.
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []), torch.no_grad():
            torch.manual_seed(0)
            return self.model.prepare(graph)

    def per_row(self, graph: Data, rows: Tensor) -> dict[str, Any]:
        """The fields of a batch that have one entry per row."""
        return {
            key: graph[key][rows].to(self.device) for key in ("y", "environment", "group") if key in graph
        }


class WholeGraph(BatchSource):
    """One batch: the whole graph."""

    def __init__(self, model: Model, device: torch.device, options: Any) -> None:
        super().__init__(model, device, options)
        self._batches: dict[int, tuple[Subset, Batch]] = {}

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
        rows = subset.rows[torch.randperm(len(subset.rows))] if training else subset.rows
        # Equal sizes, so that no epoch ends on a noisy step from a few graphs.
        for some in rows.tensor_split(-(-len(rows) // self.options.batch_size)):
            batch = _select_graphs(self.prepared(subset.graph), some.to(self.device))
            yield replace(batch, **self.per_row(subset.graph, some))


def _members(whole: Batch) -> tuple[SparsePattern, SparsePattern, SparsePattern | None]:
    """Each graph's nodes, each graph's edges, and each node's entries if the features are sparse."""

    def grouped(group: Tensor) -> SparsePattern:
        members = torch.arange(len(group), device=group.device)
        return SparsePattern.sort(group, members, (len(graph_sizes(whole)), len(group)))[0]

    entries = None
    if whole.x.is_sparse_csr:
        count = len(whole.x.values())
        entries = SparsePattern(whole.x.crow_indices(), torch.arange(count, device=whole.x.device), count)
    return grouped(graph_of_node(whole)), grouped(graph_of_node(whole)[whole.edge_index[0]]), entries


def _select_graphs(whole: Batch, graphs: Tensor) -> Batch:
    all_nodes, all_edges, all_entries = whole.cached(_members)
    nodes, edges = all_nodes.select(graphs), all_edges.select(graphs)
    if all_entries is None:
        x = whole.x[nodes.columns]
    else:
        entries = all_entries.select(nodes.columns)
        columns, values = whole.x.col_indices()[entries.columns], whole.x.values()[entries.columns]
        x = csr_tensor(entries.row_starts, columns, values, (len(nodes.columns), whole.x.shape[1]))
    moved_by = nodes.row_starts[:-1] - all_nodes.row_starts[graphs]
    return Batch(
        x,
        whole.edge_index[:, edges.columns] + moved_by[edges.rows],
        rows=torch.arange(len(graphs), device=graphs.device),
        edge_attr=None if whole.edge_attr is None else whole.edge_attr[edges.columns],
        edge_weight=None if whole.edge_weight is None else whole.edge_weight[edges.columns],
        graph_index=nodes.rows,
        extras={name: values[nodes.columns] for name, values in whole.extras.items()},
    )
