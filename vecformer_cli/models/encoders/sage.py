"""GraphSAGE (Hamilton et al., 2017), equal to PyG's SAGEConv:  h_i' = W₁ h_i + W₂ mean_j h_j + b."""

import torch
from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.neighbours import edge_weights, neighbours
from vecformer_cli.models.encoders.stack import Stack, take
from vecformer_cli.ops.dense import Linear
from vecformer_cli.ops.sparse import aggregate, row_sums


class SAGEConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = Linear(width, width, bias=False)
        self.neighbours = Linear(width, width)

    def forward(self, h: Tensor, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        shares = batch.cached_for_edges(_shares, nodes, torch.promote_types(h.dtype, torch.float32))
        return self.own(take(h, nodes)) + self.neighbours(
            aggregate(neighbours(batch, nodes, self_loops=False), shares, h)
        )


def _shares(batch: Batch, nodes: Tensor | None, dtype: torch.dtype) -> Tensor:
    edges, weights = (
        neighbours(batch, nodes, self_loops=False),
        edge_weights(batch, nodes, self_loops=False).to(dtype),
    )
    return weights / row_sums(edges, weights)[edges.rows]


class SAGE(Stack):
    """The mean of the neighbours, with a separate weight for the node itself."""

    def convolution(self) -> nn.Module:
        return SAGEConvolution(self.width)
