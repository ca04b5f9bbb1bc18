"""The same stack without the edges: what the features alone can do."""

from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.stack import Stack
from vecformer_cli.ops.dense import Linear, take


class PerNodeLinear(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Linear(width, width)

    def forward(self, h: Tensor, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        return self.linear(take(h, nodes))


class MLP(Stack):
    """A multilayer perceptron that ignores the edges."""

    replayable = True
    reads_edges = False

    def convolution(self) -> nn.Module:
        return PerNodeLinear(self.width)
