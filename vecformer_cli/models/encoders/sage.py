"""GraphSAGE (Hamilton et al., 2017), equal to PyG's SAGEConv:  h_i' = W₁ h_i + W₂ mean_j h_j + b."""

from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.stack import Stack, neighbours, take
from vecformer_cli.ops.dense import Linear
from vecformer_cli.ops.sparse import aggregate


class SAGEConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = Linear(width, width, bias=False)
        self.neighbours = Linear(width, width)

    def forward(self, h: Tensor, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        edges = neighbours(batch, nodes, self_loops=False)
        total = aggregate(edges, h.new_ones(len(edges.columns)), h)
        return self.own(take(h, nodes)) + self.neighbours(total / edges.counts.clamp(min=1)[:, None])


class SAGE(Stack):
    """The mean of the neighbours, with a separate weight for the node itself."""

    def convolution(self) -> nn.Module:
        return SAGEConvolution(self.width)
