"""SIGN (Frasca et al., 2020, arXiv:2004.11198):  Z = σ([XΘ₀, SXΘ₁, ..., SᴷXΘ_K]),  then a perceptron.

Departure: of the paper's operators it has the powers of S alone, without PageRank or triangles.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.hops import HopEncoder, HopOptions
from vecformer_cli.plugin import Batch, Dropout, InputLayer, Linear, Widths


class SIGNOptions(HopOptions):
    dropout: float = Field(0.3, ge=0, lt=1)


class SIGN(HopEncoder):
    """A linear map per hop, joined by a perceptron."""

    options_class = SIGNOptions

    def __init__(self, features: Widths, options: SIGNOptions) -> None:
        super().__init__(options, range(options.hops + 1))
        self.inputs = nn.ModuleList(
            InputLayer(features.node, self.width, options.input_dropout) for _ in self.used
        )
        self.dropout, self.join = Dropout(options.dropout), Linear(len(self.used) * self.width, self.width)

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        z = [self.project(batch, nodes, theta, [k])[0] for k, theta in enumerate(self.inputs)]
        return self.join(self.dropout(torch.cat(z, 1).relu_())).relu()
