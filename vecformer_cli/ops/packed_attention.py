"""Multi-head attention within each of several sequences that lie end to end in one matrix.

Only here are they padded, and only to the longest of a bucket of similar lengths.
"""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from vecformer_cli.ops.dense import dropout

SHORTEST_SHARE = 0.65  # of its bucket's longest. Higher means less padding but more, smaller products.


@dataclass(frozen=True)
class Sequences:
    firsts: Tensor  # each sequence's first row
    order: Tensor  # the sequences, longest first
    is_real: list[Tensor]  # per bucket: sequences × places
    padded: Tensor  # the row at each place of all buckets; padding repeats its sequence's first row
    unpadded: Tensor  # the place of each row

    @classmethod
    def of(cls, lengths: Tensor) -> Self:
        firsts = lengths.cumsum(0) - lengths
        lengths, order = lengths.sort(descending=True, stable=True)
        longest: list[int] = []
        counts: list[int] = []
        for length in lengths.tolist():
            if not longest or length < SHORTEST_SHARE * longest[-1]:
                longest.append(length)
                counts.append(0)
            counts[-1] += 1
        masks, rows = [], []
        for size, own_lengths, own_firsts in zip(
            longest, lengths.split(counts), firsts[order].split(counts), strict=True
        ):
            places = torch.arange(size, device=lengths.device)
            masks.append(places < own_lengths[:, None])
            rows.append((own_firsts[:, None] + places * masks[-1]).flatten())
        padded, real = torch.cat(rows), torch.cat([mask.flatten() for mask in masks]).nonzero()[:, 0]
        return cls(firsts, order, masks, padded, torch.empty_like(real).index_copy_(0, padded[real], real))

    def pad(self, rows: Tensor) -> list[Tensor]:
        """Per bucket: sequences × places × width."""
        buckets = rows.index_select(0, self.padded).split([mask.numel() for mask in self.is_real])
        return [bucket.unflatten(0, mask.shape) for bucket, mask in zip(buckets, self.is_real, strict=True)]


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int, rate: float, sequences: Sequences | None) -> Tensor:
    """One row per query. `rate` is the dropout on the weights.

    With `sequences`, `q` has one row per key or one per sequence. Without, all keys are one sequence.
    """
    if sequences is None:
        return _attend(q[None], k[None], v[None], None, heads, rate)[0]
    if len(q) == len(k):
        queries, places = sequences.pad(q), sequences.unpadded
    else:
        queries = list(
            q.index_select(0, sequences.order)[:, None].split([len(mask) for mask in sequences.is_real])
        )
        places = sequences.order.argsort()
    buckets = zip(queries, sequences.pad(k), sequences.pad(v), sequences.is_real, strict=True)
    return torch.cat([_attend(*bucket, heads, rate).flatten(0, 1) for bucket in buckets]).index_select(
        0, places
    )


def _attend(q: Tensor, k: Tensor, v: Tensor, is_real: Tensor | None, heads: int, rate: float) -> Tensor:
    q, k, v = (each.unflatten(2, (heads, -1)).transpose(1, 2) for each in (q, k, v))
    mask = None if is_real is None else is_real[:, None, None]
    if rate and q.is_cpu:  # torch has no fused kernel for this case, and its dropout is slow
        scores = q * q.shape[-1] ** -0.5 @ k.mT
        if mask is not None:
            scores = scores + torch.where(mask, 0, -torch.inf).to(scores.dtype)
        out = dropout(scores.softmax(-1), rate, True) @ v
    else:
        out = F.scaled_dot_product_attention(q, k, v, mask, dropout_p=rate)
    return out.transpose(1, 2).flatten(2)
