"""Attention weights over each row's entries."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from vecformer_cli.ops import cuda, edge_kernels
from vecformer_cli.ops.scalars import as_arrays
from vecformer_cli.ops.sparse import SparsePattern, row_sums, widened


def edge_softmax(
    pattern: SparsePattern, scores: Tensor | None, ends: tuple[Tensor, Tensor] | None = None, slope: float = 1
) -> Tensor:
    """Per row i, the softmax over its entries e = (i, j) of  scores[e] + LeakyReLU(source[j] + target[i]).

    `ends` is the source and the target. Either term may be left out.
    """
    if ends is None:
        assert scores is not None
        ends = scores.new_zeros(pattern.shape[1]), scores.new_zeros(pattern.shape[0])
    source, target = map(widened, ends)
    scores = source.new_zeros(len(pattern.columns)) if scores is None else widened(scores)
    if pattern.suits_kernels(source):
        return _Kernel.apply(pattern, scores, source, target, np.float32(slope))
    if cuda.suits_triton(source):
        return _Triton.apply(pattern, scores, source, target, float(slope))
    both = source.index_select(0, pattern.columns) + target.index_select(0, pattern.rows)
    scores = scores + F.leaky_relu(both, slope)
    peaks = torch.segment_reduce(scores.detach(), "max", offsets=pattern.row_starts, unsafe=True)
    weights = (scores - peaks.index_select(0, pattern.rows)).exp()
    totals = torch.zeros_like(peaks).index_add(0, pattern.rows, weights)
    return weights / totals.index_select(0, pattern.rows)


class _Triton(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pattern: SparsePattern, scores: Tensor, source: Tensor, target: Tensor, slope: float
    ) -> Tensor:
        from vecformer_cli.ops import edge_triton  # only torch's CUDA builds bring Triton

        weights = edge_triton.softmax(pattern.row_starts, pattern.columns, scores, source, target, slope)
        ctx.pattern, ctx.slope = pattern, slope
        ctx.save_for_backward(source, target, weights)
        return weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        from vecformer_cli.ops import edge_triton

        (transposed, order), (source, target, weights) = ctx.pattern.transposed, ctx.saved_tensors
        of_scores, of_ends, of_target = edge_triton.softmax_backward(
            ctx.pattern.row_starts, ctx.pattern.columns, source, target, weights, grad, ctx.slope
        )
        return None, of_scores, row_sums(transposed, of_ends.index_select(0, order)), of_target, None


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pattern: SparsePattern, scores: Tensor, source: Tensor, target: Tensor, slope: Any
    ) -> Tensor:
        weights = scores.detach().clone(memory_format=torch.contiguous_format)
        sources, targets, out = as_arrays(source, target, weights)
        pattern.in_threads(
            lambda rows, *where: edge_kernels.softmax(*where, sources, targets[rows], slope, out)
        )
        ctx.pattern, ctx.slope = pattern, slope
        ctx.save_for_backward(source, target, weights)
        return weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        source, target, weights, upstream = as_arrays(*ctx.saved_tensors, grad)
        of_scores, of_target = np.empty_like(weights), np.empty_like(target)
        of_source = ctx.pattern.in_threads(
            lambda rows, *where: edge_kernels.softmax_backward(
                *where, source, target[rows], ctx.slope, weights, upstream, of_scores, of_target[rows]
            )
        )
        return None, *map(torch.from_numpy, (of_scores, np.sum(of_source, 0), of_target)), None
