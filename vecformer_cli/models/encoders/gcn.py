"""GCN (Kipf and Welling, 2017), equal to PyG's GCNConv:  H' = D^-½ (A + I) D^-½ H W + b."""

import torch
from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.neighbours import degrees_with_self_loops, edge_weights, neighbours
from vecformer_cli.models.encoders.stack import Stack, take
from vecformer_cli.ops.dense import Linear
from vecformer_cli.ops.sparse import aggregate


class GCNConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Linear(width, width)
        nn.init.xavier_uniform_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, h: Tensor, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        weights = batch.cached_for_edges(
            _normalised_weights, nodes, torch.promote_types(h.dtype, torch.float32)
        )
        return self.linear(aggregate(neighbours(batch, nodes, self_loops=True), weights, h))


def _normalised_weights(batch: Batch, nodes: Tensor | None, dtype: torch.dtype) -> Tensor:
    degrees = degrees_with_self_loops(batch, dtype)
    scale = take(degrees.rsqrt(), batch.extras.get("sender"))  # a message has the degree of its sender
    edges = neighbours(batch, nodes, self_loops=True)
    return take(scale, nodes)[edges.rows] * scale[edges.columns] * edge_weights(batch, nodes, self_loops=True)


class GCN(Stack):
    """Graph convolution with symmetric normalisation."""

    def convolution(self) -> nn.Module:
        return GCNConvolution(self.width)
