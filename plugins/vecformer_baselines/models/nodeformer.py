"""NodeFormer (Wu et al., 2022, arXiv:2306.08385): a Gumbel-softmax over all pairs, through random features.

    z_i = Σ_j φ(q_i/√τ) · φ(k_j/√τ) e^{g_j/τ} v_j / (the same without v_j),   averaged over samples of g
          + Σ_r σ(b_r) (Sʳ V)_i                                              the relational bias
    own loss: −mean over edges (i, j) of  log π_ij / degree_i,  with π the weights without noise

Departures: the heads share the width. The random features are drawn once, so predictions repeat. The bias
of order r uses the r-th power of the normalised adjacency, which needs no list of distant pairs.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.hops import powers
from vecformer_baselines.parts.linear_attention import (
    SoftmaxFeatures,
    in_heads,
    normalised,
    over_graph,
    weighted_sums,
)
from vecformer_baselines.parts.whole import NodeVectorModel
from vecformer_cli.plugin import Batch, DepthOptions, HeadOptions, Linear, entry_dots, neighbours


class NodeFormerOptions(HeadOptions, DepthOptions):
    temperature: float = Field(0.25, gt=0)  # τ
    random_features: int = Field(30, ge=1, le=4096)
    gumbel_samples: int = Field(5, ge=1, le=256)
    bias_order: int = Field(2, ge=1, le=16)
    edge_loss: float = Field(0.1, ge=0)  # its weight
    ranges: ClassVar = {"edge_loss": (0.01, 1.0)}


def gumbel_attention(q: Tensor, k: Tensor, v: Tensor, noise: Tensor, batch: Batch) -> Tensor:
    """`noise` is g/τ, as nodes × heads × samples. The samples lie side by side as further features."""
    keys = k[:, :, None] * (noise - over_graph(noise, batch, "max")).exp()[..., None]
    queries = normalised(q[:, :, None], keys, batch) / noise.shape[2]
    return weighted_sums(queries.flatten(2), keys.flatten(2), v, batch)


def edge_loss(q: Tensor, k: Tensor, batch: Batch) -> Tensor:
    edges = neighbours(batch, None, self_loops=True)
    per_head = zip(normalised(q, k, batch).unbind(1), k.unbind(1), strict=True)
    weights = torch.stack([entry_dots(edges, queries, keys) for queries, keys in per_head])
    return -(weights.log() / edges.counts[edges.rows]).mean()


class NodeFormerLayer(nn.Module):
    def __init__(self, options: NodeFormerOptions) -> None:
        super().__init__()
        self.options, width = options, options.hidden
        self.query, self.key, self.value, self.merge = (Linear(width, width) for _ in range(4))
        self.phi = SoftmaxFeatures(width // options.heads, options.random_features)
        self.bias = nn.Parameter(torch.full((options.bias_order, options.heads, 1), 0.1))
        self.norm = nn.LayerNorm(width)

    def forward(self, h: Tensor, batch: Batch) -> tuple[Tensor, Tensor | None]:
        options, heads, v = self.options, self.options.heads, self.value(h)
        q, k = (in_heads(each(h), heads) / options.temperature**0.5 for each in (self.query, self.key))
        q, k = self.phi(q, k, batch)
        if self.training:
            uniform = torch.rand(len(h), heads, options.gumbel_samples, device=h.device).clamp(min=1e-20)
            g = -(-uniform.log()).log()
            z = gumbel_attention(q, k, in_heads(v, heads), g / options.temperature, batch)
        else:
            z = weighted_sums(normalised(q, k, batch), k, in_heads(v, heads), batch)
        _, *by_order = powers(v, batch, options.bias_order)
        for bias, smoothed in zip(self.bias.sigmoid(), by_order, strict=True):
            z = z + bias * in_heads(smoothed, heads)
        loss = edge_loss(q, k, batch) if self.training else None
        return F.elu(self.norm(h + self.merge(z.flatten(1)))), loss


class NodeFormer(NodeVectorModel):
    """Kernelised Gumbel-softmax attention, with the graph as a bias and a loss."""

    options_class = NodeFormerOptions
    footprint = 3

    def add_layers(self, options: NodeFormerOptions) -> None:
        self.norm = nn.LayerNorm(self.width)
        self.layers = nn.ModuleList(NodeFormerLayer(options) for _ in range(options.layers))

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        h, losses = F.elu(self.norm(self.input(batch))), []
        for layer in self.layers:
            h, loss = layer(self.dropout(h), batch)
            losses.append(loss)
        return h, self.options.edge_loss * torch.stack(losses).mean() if self.training else None
