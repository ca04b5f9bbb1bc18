"""Multi-head attention within each of several sequences that lie end to end in one matrix.

Short ones on a CPU go to a kernel. Others are padded, here alone, and only to the longest of a bucket of
similar lengths.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from vecformer_cli.ops import packed_kernel
from vecformer_cli.ops.dense import dropout
from vecformer_cli.ops.scalars import as_arrays, dropout_key, suits_kernels
from vecformer_cli.ops.threads import in_threads

SHORTEST_SHARE = 0.65  # of its bucket's longest. Higher means less padding but more, smaller products.


@dataclass(frozen=True)
class Sequences:
    lengths: Tensor

    @cached_property
    def starts(self) -> Tensor:
        """Each sequence's first row, and the number of rows."""
        return F.pad(self.lengths.cumsum(0), (1, 0))

    @cached_property
    def buckets(self) -> "Buckets":
        return Buckets.of(self.lengths, self.starts[:-1])


@dataclass(frozen=True)
class Buckets:
    order: Tensor  # the sequences, longest first
    is_real: list[Tensor]  # per bucket: sequences × places
    padded: Tensor  # the row at each place of all buckets; padding repeats its sequence's first row
    unpadded: Tensor  # the place of each row

    @classmethod
    def of(cls, lengths: Tensor, firsts: Tensor) -> Self:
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
        return cls(order, masks, padded, torch.empty_like(real).index_copy_(0, padded[real], real))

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
    if (
        suits_kernels(k, k.numel())
        and q.dtype == k.dtype == v.dtype
        and sequences.lengths.max() <= packed_kernel.LONGEST
    ):
        queries = sequences.starts if len(q) == len(k) else torch.arange(len(q) + 1)
        return _Kernel.apply(q, k, v, (queries.numpy(), sequences.starts.numpy(), heads, dropout_key(rate)))
    buckets = sequences.buckets
    if len(q) == len(k):
        padded, places = buckets.pad(q), buckets.unpadded
    else:
        padded = list(
            q.index_select(0, buckets.order)[:, None].split([len(mask) for mask in buckets.is_real])
        )
        places = buckets.order.argsort()
    inputs = zip(padded, buckets.pad(k), buckets.pad(v), buckets.is_real, strict=True)
    return torch.cat([_attend(*each, heads, rate).flatten(0, 1) for each in inputs]).index_select(0, places)


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, layout: tuple[Any, ...]) -> Tensor:
        q, k, v, out = q.contiguous(), k.contiguous(), v.contiguous(), q.new_empty(q.shape)
        ctx.layout = layout
        ctx.save_for_backward(q, k, v)
        _run(packed_kernel.forward, layout, q, k, v, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = list(map(torch.empty_like, ctx.saved_tensors))
        _run(packed_kernel.backward, ctx.layout, *ctx.saved_tensors, grad, *grads)
        return *grads, None


def _run(kernel: Any, layout: tuple[Any, ...], *tensors: Tensor) -> None:
    (queries, keys, *rest), arrays = layout, as_arrays(*tensors)

    def work(part: slice) -> None:
        ends = slice(part.start, part.stop + 1)
        kernel(queries[ends], keys[ends], *rest, *arrays)

    in_threads(work, len(keys) - 1)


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
