"""Attention between all nodes of each graph at linear cost: weights of the form q_i · k_j, summed out first.

Queries, keys and values are nodes × heads × width.
"""

import torch
from torch import Tensor, nn

from vecformer_cli.plugin import Batch, Pooling, graph_of_node, linear, pool, sequences_of

_FLOOR = 1e-6  # under each random feature, so that no sum of weights is zero


def in_heads(h: Tensor, heads: int) -> Tensor:
    return h.unflatten(-1, (heads, -1))


def over_graph(values: Tensor, batch: Batch, pooling: Pooling = "sum") -> Tensor:
    """For each node, the sum or the largest of its graph's values. It broadcasts against them."""
    if batch.graph_index is None:
        return values.float().sum(0, keepdim=True) if pooling == "sum" else values.amax(0, keepdim=True)
    return pool(values, batch, pooling).index_select(0, graph_of_node(batch))


def weighted_sums(q: Tensor, k: Tensor, v: Tensor, batch: Batch) -> Tensor:
    """Σ_j (q_i · k_j) v_j, as q_i (Σ_j k_j v_jᵀ)."""
    if (sequences := sequences_of(batch)) is None:
        per_head = zip(*(each.unbind(1) for each in (q, k, v)), strict=True)
        return torch.stack([linear(queries, values.T @ keys) for queries, keys, values in per_head], 1)
    buckets, sums = sequences.buckets, []
    for queries, keys, values, real in zip(*map(buckets.pad, (q, k, v)), buckets.is_real, strict=True):
        keys_by_values = torch.einsum("gjhm,gjhd->ghmd", keys * real[..., None, None], values)
        sums.append(torch.einsum("gihm,ghmd->gihd", queries, keys_by_values).flatten(0, 1))
    return torch.cat(sums).index_select(0, buckets.unpadded)


def normalised(q: Tensor, k: Tensor, batch: Batch) -> Tensor:
    """The positive queries, scaled so that each one's weights sum to 1."""
    return q / (q * over_graph(k, batch)).sum(-1, keepdim=True).clamp(min=_FLOOR**3)


class SoftmaxFeatures(nn.Module):
    """Positive random features (Choromanski et al., 2021): φ(q) · φ(k) ∝ exp(q · k / √d) on average."""

    directions: Tensor

    def __init__(self, width: int, features: int) -> None:
        super().__init__()
        blocks = [nn.init.orthogonal_(torch.empty(width, width)) for _ in range(-(-features // width))]
        lengths = torch.randn(features, width).norm(dim=1, keepdim=True)
        self.register_buffer("directions", torch.cat(blocks)[:features] * lengths)

    def forward(self, q: Tensor, k: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """A query's common factor cancels in its softmax, and so does one that all keys share."""
        scale = q.shape[-1] ** -0.25
        of_q, of_k = (
            linear(x.flatten(0, 1), self.directions * scale).float().view(*x.shape[:2], -1) for x in (q, k)
        )
        of_k = of_k - k.float().square().sum(-1, keepdim=True) * (scale**2 / 2)
        peak = over_graph(of_k.detach().amax(-1, keepdim=True), batch, "max")
        return of_q.softmax(-1) + _FLOOR, (of_k - peak).exp() + _FLOOR
