"""GCN (Kipf and Welling, 2017), equal to PyG's GCNConv:  H' = D^-½ (A + I) D^-½ H W + b."""

from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.propagation import smooth
from vecformer_cli.models.encoders.stack import Stack
from vecformer_cli.ops.dense import Linear


class GCNConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Linear(width, width)
        nn.init.xavier_uniform_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, h: Tensor, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        return self.linear(smooth(h, batch, nodes))


class GCN(Stack):
    """Graph convolution with symmetric normalisation."""

    replayable = True

    def convolution(self) -> nn.Module:
        return GCNConvolution(self.width)
