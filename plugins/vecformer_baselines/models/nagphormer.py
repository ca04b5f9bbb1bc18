"""NAGphormer (Chen et al., 2023, arXiv:2206.04910): each node is a sequence, with one token per hop.

    Hop2Token:  (x, SX, ..., SᴷX) at the node, through one linear map and a pre-norm transformer
    readout:    z₀ + Σ_k softmax_k(w · [z₀, z_k]) z_k

z₀'s part of that score is the same for each k, so it is left out. Departure: the random-walk encoding stands
in for Laplacian eigenvectors, which mean nothing on another graph.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.hops import HopEncoder, HopOptions, powers
from vecformer_baselines.parts.linear_attention import in_heads
from vecformer_baselines.parts.walks import STEPS, return_chances
from vecformer_cli.core import Batch, Widths
from vecformer_cli.models.encoders.stack import DepthOptions, HeadOptions, take
from vecformer_cli.ops.dense import Dropout, Linear

WALKS_BY_HOP = "walks_by_hop"


class NAGphormerOptions(HopOptions, HeadOptions, DepthOptions):
    hops: int = Field(3, ge=1, le=64)
    layers: int = Field(1, ge=1, le=256)
    heads: int = Field(4, ge=1)
    feedforward: float = Field(2, ge=1, le=64)  # as a multiple of the width


class HopTransformerLayer(nn.Module):
    def __init__(self, options: NAGphormerOptions) -> None:
        super().__init__()
        width, inner = options.hidden, round(options.feedforward * options.hidden)
        self.heads, self.length = options.heads, options.hops + 1
        self.before_attention, self.before_feedforward = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.merge = Linear(width, 3 * width), Linear(width, width)
        self.expand, self.contract = Linear(width, inner), Linear(inner, width)
        self.dropout = Dropout(options.dropout)

    def forward(self, z: Tensor) -> Tensor:
        """Each node's tokens are adjacent rows."""
        projected = self.query_key_value(self.before_attention(z)).unflatten(0, (-1, self.length))
        q, k, v = (in_heads(each, self.heads).transpose(1, 2) for each in projected.chunk(3, 2))
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(z.shape)
        z = z + self.dropout(self.merge(attended))
        return z + self.dropout(self.contract(F.gelu(self.expand(self.before_feedforward(z)))))


class NAGphormer(HopEncoder):
    """A transformer over each node's hop features."""

    options_class = NAGphormerOptions

    def __init__(self, features: Widths, options: NAGphormerOptions) -> None:
        super().__init__(options, range(options.hops + 1))
        self.input, self.position = (
            nn.Linear(features.node, self.width, bias=False),
            Linear(STEPS, self.width),
        )
        self.layers = nn.Sequential(*(HopTransformerLayer(options) for _ in range(options.layers)))
        self.norm, self.hop_score = nn.LayerNorm(self.width), nn.Linear(self.width, 1, bias=False)
        self.output = Linear(self.width, self.width)

    def prepare(self, graph: Batch) -> dict[str, Tensor]:
        walks = torch.stack(list(powers(return_chances(graph), graph, self.used[-1])), 1)
        return super().prepare(graph) | {WALKS_BY_HOP: walks}

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        tokens = torch.stack(self.project(batch, nodes, self.input.weight, self.used), 1).flatten(0, 1)
        tokens = tokens + self.position(take(batch.extras[WALKS_BY_HOP], nodes).flatten(0, 1))
        z = self.norm(self.layers(tokens)).unflatten(0, (-1, len(self.used)))
        own, around = z.split([1, len(self.used) - 1], 1)
        return self.output(own[:, 0] + (self.hop_score(around).softmax(1) * around).sum(1)).relu()
