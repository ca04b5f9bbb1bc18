"""Products with the normalised adjacency, from every node's vector to those of `nodes`."""

import torch
from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.neighbours import degrees_with_self_loops, edge_weights, neighbours
from vecformer_cli.ops.dense import take
from vecformer_cli.ops.sparse import aggregate, row_sums, wide_type


def smooth(h: Tensor, batch: Batch, nodes: Tensor | None = None, *, self_loops: bool = True) -> Tensor:
    """D^-½ A D^-½ h, where A gains the identity if `self_loops`."""
    weights = batch.cached_for_edges(_symmetric_weights, nodes, self_loops, wide_type(h))
    return aggregate(neighbours(batch, nodes, self_loops=self_loops), weights, h)


def neighbour_mean(h: Tensor, batch: Batch, nodes: Tensor | None = None) -> Tensor:
    """D⁻¹ A h."""
    shares = batch.cached_for_edges(_shares, nodes, wide_type(h))
    return aggregate(neighbours(batch, nodes, self_loops=False), shares, h)


def _symmetric_weights(batch: Batch, nodes: Tensor | None, self_loops: bool, dtype: torch.dtype) -> Tensor:
    degrees = degrees_with_self_loops(batch, dtype) - (0 if self_loops else 1)
    scale = degrees.rsqrt().nan_to_num(0, 0)
    scale = take(scale, batch.extras.get("sender"))  # a message has the degree of its sender
    edges = neighbours(batch, nodes, self_loops=self_loops)
    return (
        take(scale, nodes)[edges.rows]
        * scale[edges.columns]
        * edge_weights(batch, nodes, self_loops=self_loops)
    )


def _shares(batch: Batch, nodes: Tensor | None, dtype: torch.dtype) -> Tensor:
    edges = neighbours(batch, nodes, self_loops=False)
    weights = edge_weights(batch, nodes, self_loops=False).to(dtype)
    return weights / row_sums(edges, weights)[edges.rows]
