"""GIN (Xu et al., 2019), equal to PyG's GINConv with a learned ε:  h_i' = MLP((1 + ε) h_i + Σ_j h_j).

With edge features it is GINEConv.
"""

import torch
from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.neighbours import edge_weights, neighbours
from vecformer_cli.models.encoders.norms import NORMS
from vecformer_cli.models.encoders.stack import Stack
from vecformer_cli.ops.dense import Linear, take
from vecformer_cli.ops.sparse import aggregate, wide_type


class GINConvolution(nn.Module):
    def __init__(self, width: int, norm: str) -> None:
        super().__init__()
        self.epsilon = nn.Parameter(torch.zeros(1))
        self.mlp = nn.Sequential(
            Linear(width, 2 * width), NORMS[norm](2 * width), nn.ReLU(), Linear(2 * width, width)
        )

    def forward(self, h: Tensor, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        edges = neighbours(batch, nodes, self_loops=False)
        weights = edge_weights(batch, nodes, self_loops=False)
        return self.mlp((1 + self.epsilon) * take(h, nodes) + aggregate(edges, weights.to(wide_type(h)), h))


class GIN(Stack):
    """The sum of the neighbours through a two-layer perceptron."""

    replayable = True

    def convolution(self) -> nn.Module:
        return GINConvolution(self.width, self.options.norm)
