"""The input layer alone, for a readout that does all the work."""

from torch import Tensor

from vecformer_cli.core import Batch, Widths
from vecformer_cli.models.base import Encoder
from vecformer_cli.models.encoders.options import WidthOptions
from vecformer_cli.models.features import InputLayer
from vecformer_cli.ops.dense import take


class Embedding(Encoder):
    """One linear map of each node's features."""

    options_class = WidthOptions

    def __init__(self, features: Widths, options: WidthOptions) -> None:
        super().__init__()
        self.width = options.hidden
        self.input = InputLayer(features.node, self.width, options.input_dropout)

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        return take(self.input(batch), nodes)
