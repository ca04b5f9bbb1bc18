"""NAGphormer (Chen et al., 2023, arXiv:2206.04910): each node is a sequence, with one token per hop.

    Hop2Token:  (x, SX, ..., SᴷX) at the node, through one linear map and a pre-norm transformer
    readout:    z₀ + Σ_k softmax_k(w · [z₀, z_k]) z_k

z₀'s part of that score is the same for each k, so it is left out. Departure: a random-walk encoding stands
in for Laplacian eigenvectors, which mean nothing on another graph.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.edge_attention import attend_along
from vecformer_baselines.parts.hops import HopEncoder, HopOptions, powers
from vecformer_baselines.parts.walks import STEPS, WalkOptions, walk_encoding
from vecformer_cli.plugin import (
    Batch,
    DepthOptions,
    Dropout,
    HeadOptions,
    InputLayer,
    Linear,
    SparsePattern,
    Widths,
    take,
)

WALKS_BY_HOP = "walks_by_hop"


class NAGphormerOptions(WalkOptions, HopOptions, HeadOptions, DepthOptions):
    hops: int = Field(3, ge=1, le=64)
    layers: int = Field(1, ge=1, le=256)
    heads: int = Field(4, ge=1)
    feedforward: float = Field(2, ge=1, le=64)  # as a multiple of the width


def _token_pairs(batch: Batch, nodes: int, length: int, heads: int) -> SparsePattern:
    """On sequences this short, sparse attention is several times as fast as batched products."""
    rows = torch.arange(nodes * length * heads, device=batch.edge_index.device)
    keys = rows.view(nodes, 1, length, heads).transpose(2, 3).expand(-1, length, -1, -1)
    return SparsePattern(F.pad(rows + 1, (1, 0)) * length, keys.flatten(), len(rows))


class HopTransformerLayer(nn.Module):
    def __init__(self, options: NAGphormerOptions) -> None:
        super().__init__()
        width, inner = options.hidden, round(options.feedforward * options.hidden)
        self.heads = options.heads
        self.before_attention, self.before_feedforward = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.merge = Linear(width, 3 * width), Linear(width, width)
        self.expand, self.contract = Linear(width, inner), Linear(inner, width)
        self.dropout = Dropout(options.dropout)

    def forward(self, z: Tensor, pairs: SparsePattern) -> Tensor:
        """Each node's tokens are adjacent rows. The attention has a row per token and head."""
        projected = self.query_key_value(self.before_attention(z)).chunk(3, 1)
        q, k, v = (each.reshape(len(z) * self.heads, -1) for each in projected)
        attended = attend_along(pairs, q, k, v, heads=1).view(z.shape)
        z = z + self.dropout(self.merge(attended))
        return z + self.dropout(self.contract(F.gelu(self.expand(self.before_feedforward(z)))))


class NAGphormer(HopEncoder):
    """A transformer over each node's hop features."""

    options_class = NAGphormerOptions
    footprint = 7

    def __init__(self, features: Widths, options: NAGphormerOptions) -> None:
        super().__init__(options, range(options.hops + 1))
        self.input = InputLayer(features.node, self.width, options.input_dropout, bias=False)
        self.position = Linear(STEPS, self.width)
        self.layers = nn.ModuleList(HopTransformerLayer(options) for _ in range(options.layers))
        self.heads, self.positions = options.heads, options.positions
        self.norm, self.hop_score = nn.LayerNorm(self.width), nn.Linear(self.width, 1, bias=False)
        self.output = Linear(self.width, self.width)

    def prepare(self, graph: Batch) -> dict[str, Tensor]:
        walks = torch.stack(list(powers(walk_encoding(graph, self.positions), graph, self.used[-1])), 1)
        return super().prepare(graph) | {WALKS_BY_HOP: walks}

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        length = len(self.used)
        tokens = torch.stack(self.project(batch, nodes, self.input, self.used), 1).flatten(0, 1)
        tokens = tokens + self.position(take(batch.extras[WALKS_BY_HOP], nodes).flatten(0, 1))
        pairs = batch.cached_for_edges(_token_pairs, len(tokens) // length, length, self.heads)
        for layer in self.layers:
            tokens = layer(tokens, pairs)
        own, around = self.norm(tokens).unflatten(0, (-1, length)).split([1, length - 1], 1)
        return self.output(own[:, 0] + (self.hop_score(around).softmax(1) * around).sum(1)).relu()
