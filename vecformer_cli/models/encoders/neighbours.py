"""The edges into some nodes, sorted once, as the convolutions read them."""

import torch
from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.ops.sparse import SparsePattern, row_sums


def neighbours(batch: Batch, nodes: Tensor | None, *, self_loops: bool) -> SparsePattern:
    """Row i lists the sources of the edges into `nodes[i]`; with `self_loops`, the node itself just once."""
    return batch.cached_for_edges(_sorted_edges, nodes, self_loops)[0]


def edge_weights(batch: Batch, nodes: Tensor | None, *, self_loops: bool) -> Tensor:
    """One per entry of `neighbours`. It is 1 for an added self-loop, and in a graph without weights."""
    pattern, weights = batch.cached_for_edges(_sorted_edges, nodes, self_loops)
    return torch.ones_like(pattern.columns, dtype=torch.float32) if weights is None else weights


def degrees_with_self_loops(batch: Batch, dtype: torch.dtype) -> Tensor:
    if batch.degrees is not None:
        return batch.degrees.to(dtype) + 1
    return row_sums(
        neighbours(batch, None, self_loops=True), edge_weights(batch, None, self_loops=True).to(dtype)
    )


def _sorted_edges(
    batch: Batch, nodes: Tensor | None, self_loops: bool
) -> tuple[SparsePattern, Tensor | None]:
    if batch.reach and (nodes is None or nodes is batch.rows):
        counts = (batch.num_nodes, batch.edge_index.shape[1]) if nodes is None else batch.reach[0]
        return _already_sorted(batch, *counts, self_loops)
    if nodes is not None:
        pattern, weights = batch.cached_for_edges(_sorted_edges, None, self_loops)
        starts, entries = pattern.entries_of(nodes)
        into_nodes = SparsePattern(starts, pattern.columns[entries], batch.num_nodes)
        return into_nodes, None if weights is None else weights[entries]
    edges, weights = batch.edge_index, batch.edge_weight
    if self_loops:
        kept, every = edges[0] != edges[1], torch.arange(batch.num_nodes, device=edges.device)
        edges = torch.cat([edges[:, kept], every.expand(2, -1)], 1)
        weights = None if weights is None else torch.cat([weights[kept], torch.ones_like(every)])
    pattern, order = SparsePattern.sort(edges[1], edges[0], (batch.num_nodes, batch.num_nodes))
    return pattern, None if weights is None else weights[order]


def _already_sorted(
    batch: Batch, nodes: int, edges: int, self_loops: bool
) -> tuple[SparsePattern, Tensor | None]:
    """For the first nodes and edges. No size here depends on a value, so a GPU is never waited for."""
    (sources, targets), weights = batch.edge_index[:, :edges], batch.edge_weight
    weights = None if weights is None else weights[:edges]
    every = torch.arange(nodes + 1, device=sources.device)
    starts = torch.searchsorted(targets, every)
    if self_loops:  # each row's goes first
        starts, places = starts + every, torch.arange(1, edges + 1, device=sources.device) + targets
        sources = (
            sources.new_empty(edges + nodes).scatter_(0, places, sources).scatter_(0, starts[:-1], every[:-1])
        )
        weights = None if weights is None else weights.new_ones(edges + nodes).scatter_(0, places, weights)
    return SparsePattern(starts, sources, batch.num_nodes), weights
