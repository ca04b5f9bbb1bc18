"""Polynormer (Deng et al., 2024, arXiv:2403.01232): each layer multiplies attention's output by its input.

    local:   x = ReLU(GAT(h) + W h),   h = (1 − β) LayerNorm(x ⊙ ReLU(W_H h)) + β x;   the layers are summed
    global:  h = ReLU(W_O (LayerNorm(σ(K) σ(K)ᵀ V, row-normalised) ⊙ (W_H h + β)))

β is the sigmoid of a learned vector. The local layers first train alone, as the stage `pretrain`.
Departure: both stages share one classifier.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.linear_attention import in_heads, normalised, weighted_sums
from vecformer_baselines.parts.whole import NodeVectorModel
from vecformer_cli.plugin import Batch, DepthOptions, Dropout, GATConvolution, HeadOptions, Linear, Stage


class PolynormerOptions(HeadOptions, DepthOptions):
    layers: int = Field(3, ge=1, le=256)
    attention_layers: int = Field(1, ge=1, le=256)
    dropout: float = Field(0.5, ge=0, lt=1)


class LocalLayer(nn.Module):
    def __init__(self, options: PolynormerOptions) -> None:
        super().__init__()
        width = options.hidden
        self.gat = GATConvolution(width, options.heads, self_loops=False, bias=False)
        self.own, self.gate, self.norm = Linear(width, width), Linear(width, width), nn.LayerNorm(width)
        self.beta, self.dropout = nn.Parameter(torch.zeros(width)), Dropout(options.dropout)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        x, beta = self.dropout((self.gat(h, batch) + self.own(h)).relu_()), self.beta.sigmoid()
        return (1 - beta) * self.norm(x * self.gate(h).relu()) + beta * x


class GlobalLayer(nn.Module):
    def __init__(self, options: PolynormerOptions) -> None:
        super().__init__()
        width, self.heads = options.hidden, options.heads
        self.key, self.value, self.gate, self.output = (Linear(width, width) for _ in range(4))
        self.norm, self.beta = nn.LayerNorm(width), nn.Parameter(torch.zeros(width))

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        k, v = in_heads(self.key(h).float().sigmoid(), self.heads), in_heads(self.value(h), self.heads)
        attended = weighted_sums(normalised(k, k, batch), k, v, batch).flatten(1)
        return self.output(self.norm(attended) * (self.gate(h) + self.beta.sigmoid())).relu()


class Polynormer(NodeVectorModel):
    """Gated local attention, then gated global linear attention."""

    options_class = PolynormerOptions
    footprint = 3
    stages: ClassVar[Mapping[str, Stage]] = {
        "pretrain": Stage(trainable=("input.*", "local.*", "classifier.*"), epochs=100, monitor="none"),
        "finetune": Stage(),
    }

    def add_layers(self, options: PolynormerOptions) -> None:
        self.norm = nn.LayerNorm(self.width)
        self.local = nn.ModuleList(LocalLayer(options) for _ in range(options.layers))
        self.distant = nn.ModuleList(GlobalLayer(options) for _ in range(options.attention_layers))
        self.is_warming_up = False

    def enter(self, stage: str) -> None:
        self.is_warming_up = stage == "pretrain"

    def encode(self, batch: Batch) -> tuple[Tensor, None]:
        h = self.dropout(self.input(batch))
        outputs = [(h := layer(h, batch)) for layer in self.local]
        h = sum(outputs[:-1], h)
        if self.is_warming_up:
            return h, None
        h = self.norm(h)
        for depth, layer in enumerate(self.distant):
            h = layer(self.dropout(h) if depth else h, batch)
        return h, None
