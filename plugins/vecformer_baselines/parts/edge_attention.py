"""Dot-product attention along given edges."""

import math

import torch
from torch import Tensor

from vecformer_cli.plugin import SparsePattern, aggregate, edge_softmax, entry_dots


def attend_along(
    edges: SparsePattern,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    *,
    bias: Tensor | None = None,
    bound: float = math.inf,
) -> Tensor:
    """Row i of `edges` lists the keys of query i. Scores stay within ±`bound`; `bias` is heads × edges."""
    scale, outputs = (q.shape[1] // heads) ** -0.5, []
    per_head = zip(*(each.chunk(heads, 1) for each in (q, k, v)), strict=True)
    for head, (queries, keys, values) in enumerate(per_head):
        scores = (entry_dots(edges, queries, keys) * scale).clamp(-bound, bound)
        weights = edge_softmax(edges, scores if bias is None else scores + bias[head])
        outputs.append(aggregate(edges, weights, values))
    return torch.cat(outputs, 1)
