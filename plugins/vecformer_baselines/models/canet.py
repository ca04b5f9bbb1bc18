"""CaNet (Wu et al., 2024, arXiv:2402.11494): each layer infers a node's environment, which gates K experts.

    logits = S h W₁ + h W₂,   e = Gumbel-softmax(logits, τ) in training, softmax otherwise
    h = ReLU(h + Σ_k e_k expert_k(h));   own loss: the mean of Σ_k e_k log softmax(logits)_k

S is the normalised adjacency without self-loops. An expert is a one-head GAT, or [S h, h] W_k.
"""

from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.whole import NodeVectorModel
from vecformer_cli.plugin import Batch, DepthOptions, GATConvolution, Linear, smooth


class CaNetOptions(DepthOptions):
    backbone: Literal["gat", "gcn"] = "gat"
    experts: int = Field(3, ge=1, le=64)  # K
    temperature: float = Field(3, gt=0)  # τ
    ranges: ClassVar = {"temperature": (0.5, 5.0)}


def _uniform(weight: Tensor, outputs: int) -> None:
    nn.init.uniform_(weight, -(outputs**-0.5), outputs**-0.5)


class GCNExpert(nn.Module):
    """[S h, h] W."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.both = Linear(width, 2 * outputs, bias=False)
        _uniform(self.both.weight, outputs)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        sent, own = self.both(h).chunk(2, 1)
        return smooth(sent, batch, self_loops=False) + own


def _gat_expert(width: int) -> GATConvolution:
    expert = GATConvolution(width, 1, slope=0.01, bias=False)
    _uniform(expert.weight, width)
    return expert


class CaNetLayer(nn.Module):
    def __init__(self, options: CaNetOptions) -> None:
        super().__init__()
        width, self.temperature = options.hidden, options.temperature
        self.environment = GCNExpert(width, options.experts)
        self.experts = nn.ModuleList(
            _gat_expert(width) if options.backbone == "gat" else GCNExpert(width, width)
            for _ in range(options.experts)
        )

    def forward(self, h: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self.environment(h, batch).float()
        gates = F.gumbel_softmax(logits, self.temperature) if self.training else logits.softmax(1)
        experts = zip(gates.split(1, 1), self.experts, strict=True)
        mixed = sum((gate * expert(h, batch) for gate, expert in experts), h)
        return mixed.relu(), (gates * logits.log_softmax(1)).sum(1).mean()


class CaNet(NodeVectorModel):
    """Experts gated by an inferred environment, against shifts."""

    options_class = CaNetOptions
    footprint = 2.5

    def add_layers(self, options: CaNetOptions) -> None:
        self.layers = nn.ModuleList(CaNetLayer(options) for _ in range(options.layers))

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        h, losses = self.input(batch).relu(), []
        for layer in self.layers:
            h, loss = layer(self.dropout(h), batch)
            losses.append(loss)
        return h, torch.stack(losses).mean()
