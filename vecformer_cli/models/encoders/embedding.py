"""The input layer alone, for a readout that does all the work."""

from torch import Tensor, nn

from vecformer_cli.core import Batch, Widths
from vecformer_cli.models.base import Encoder
from vecformer_cli.models.encoders.stack import WidthOptions, take
from vecformer_cli.models.features import project_features


class Embedding(Encoder):
    """One linear map of each node's features."""

    options_class = WidthOptions

    def __init__(self, features: Widths, options: WidthOptions) -> None:
        super().__init__()
        self.width = options.hidden
        self.input = nn.Linear(features.node, self.width)

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        return take(project_features(batch, self.input.weight, self.input.bias), nodes)
