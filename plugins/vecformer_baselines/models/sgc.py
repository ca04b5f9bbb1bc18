"""SGC (Wu et al., 2019, arXiv:1902.07153): logistic regression on SᴷX.

Departure: its weight is the product of this encoder's and the readout's, so that `--params` can size it.
The model is as linear as the paper's.
"""

from torch import Tensor

from vecformer_baselines.parts.hops import HopEncoder, HopOptions
from vecformer_cli.plugin import Batch, InputLayer, Widths


class SGC(HopEncoder):
    """One linear map of the features, smoothed over `hops` steps."""

    options_class = HopOptions

    def __init__(self, features: Widths, options: HopOptions) -> None:
        super().__init__(options, [options.hops])
        self.input = InputLayer(features.node, self.width, options.input_dropout, bias=False)

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        return self.project(batch, nodes, self.input, self.used)[0]
