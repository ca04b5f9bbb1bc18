"""GraphSAGE (Hamilton et al., 2017), equal to PyG's SAGEConv:  h_i' = W₁ h_i + W₂ mean_j h_j + b."""

from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.propagation import neighbour_mean
from vecformer_cli.models.encoders.stack import Stack
from vecformer_cli.ops.dense import Linear, take


class SAGEConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = Linear(width, width, bias=False)
        self.neighbours = Linear(width, width)

    def forward(self, h: Tensor, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        return self.own(take(h, nodes)) + self.neighbours(neighbour_mean(h, batch, nodes))


class SAGE(Stack):
    """The mean of the neighbours, with a separate weight for the node itself."""

    replayable = True

    def convolution(self) -> nn.Module:
        return SAGEConvolution(self.width)
