"""The Triton kernels behind `sparse.aggregate`, `sparse.entry_dots` and `edge_softmax`.

They sum in fp32 and in a fixed order, with no atomic addition, so their results repeat.
"""

# The kernels' arguments are Triton's to type.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

ENTRIES, WIDTH, SCORES = 32, 128, 256  # that a program takes at a time


@triton.jit
def multiply_kernel(starts, columns, weights, h, out, width, ENTRIES: tl.constexpr, WIDTH: tl.constexpr):
    row, k = tl.program_id(0).to(tl.int64), tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    first, end = tl.load(starts + row), tl.load(starts + row + 1)
    total = tl.zeros([WIDTH], tl.float32)
    while first < end:
        entry = first + tl.arange(0, ENTRIES)
        column, weight = tl.load(columns + entry, entry < end, 0), tl.load(weights + entry, entry < end, 0.0)
        inside = (entry < end)[:, None] & (k < width)[None, :]
        values = tl.load(h + column.to(tl.int64)[:, None] * width + k[None, :], inside, 0.0)
        total += tl.sum(values.to(tl.float32) * weight[:, None], 0)
        first += ENTRIES
    tl.store(out + row * width + k, total, k < width)


@triton.jit(do_not_specialize=["count"])
def dots_kernel(rows, columns, left, right, out, count, width, ENTRIES: tl.constexpr, WIDTH: tl.constexpr):
    entry = tl.program_id(0).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    row = tl.load(rows + entry, entry < count, 0).to(tl.int64)[:, None]
    column = tl.load(columns + entry, entry < count, 0).to(tl.int64)[:, None]
    total = tl.zeros([ENTRIES], tl.float32)
    for first in range(0, width, WIDTH):
        k = first + tl.arange(0, WIDTH)[None, :]
        own = tl.load(left + row * width + k, k < width, 0.0).to(tl.float32)
        total += tl.sum(own * tl.load(right + column * width + k, k < width, 0.0).to(tl.float32), 1)
    tl.store(out + entry, total, entry < count)


@triton.jit
def _scores(entry, end, columns, scores, source, own, slope):
    both = tl.load(source + tl.load(columns + entry, entry < end, 0)) + own
    return tl.load(scores + entry, entry < end, -float("inf")) + tl.maximum(both, slope * both)


@triton.jit
def softmax_kernel(starts, columns, scores, source, target, out, slope, SCORES: tl.constexpr):
    row = tl.program_id(0)
    start, end, own = tl.load(starts + row), tl.load(starts + row + 1), tl.load(target + row)
    peak, total, first = -float("inf"), 0.0, start
    while first < end:
        some = _scores(first + tl.arange(0, SCORES), end, columns, scores, source, own, slope)
        higher = tl.maximum(peak, tl.max(some, 0))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(some - higher), 0)
        peak = higher
        first += SCORES
    while start < end:
        entry = start + tl.arange(0, SCORES)
        some = _scores(entry, end, columns, scores, source, own, slope)
        tl.store(out + entry, tl.exp(some - peak) / total, entry < end)
        start += SCORES


@triton.jit
def softmax_backward_kernel(
    starts, columns, source, target, weights, grad, of_scores, of_ends, of_target, slope, SCORES: tl.constexpr
):
    row = tl.program_id(0)
    start, end, own = tl.load(starts + row), tl.load(starts + row + 1), tl.load(target + row)
    expected, total, first = 0.0, 0.0, start
    while first < end:
        entry = first + tl.arange(0, SCORES)
        weight = tl.load(weights + entry, entry < end, 0.0)
        expected += tl.sum(weight * tl.load(grad + entry, entry < end, 0.0), 0)
        first += SCORES
    while start < end:
        entry = start + tl.arange(0, SCORES)
        weight = tl.load(weights + entry, entry < end, 0.0)
        of_score = weight * (tl.load(grad + entry, entry < end, 0.0) - expected)
        both = tl.load(source + tl.load(columns + entry, entry < end, 0)) + own
        of_both = of_score * tl.where(both > 0, 1.0, slope)
        tl.store(of_scores + entry, of_score, entry < end)
        tl.store(of_ends + entry, of_both, entry < end)
        total += tl.sum(of_both, 0)
        start += SCORES
    tl.store(of_target + row, total)


def _launch(kernel, grid: tuple[int, ...], tensors: tuple[Tensor, ...], *numbers: float, warps: int) -> None:
    if all(grid):
        with torch.cuda.device_of(tensors[0]):
            kernel[grid](*(tensor.contiguous() for tensor in tensors), *numbers, num_warps=warps)


def multiply(starts: Tensor, columns: Tensor, weights: Tensor, h: Tensor) -> Tensor:
    out = h.new_empty(len(starts) - 1, width := h.shape[1])
    grid = len(out), triton.cdiv(width, WIDTH)
    _launch(multiply_kernel, grid, (starts, columns, weights, h, out), width, ENTRIES, WIDTH, warps=2)
    return out


def dots(rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    out = left.new_empty(count := len(columns), dtype=torch.float32)
    tensors, grid = (rows, columns, left, right, out), (triton.cdiv(count, ENTRIES),)
    _launch(dots_kernel, grid, tensors, count, left.shape[1], ENTRIES, WIDTH, warps=4)
    return out


def softmax(
    starts: Tensor, columns: Tensor, scores: Tensor, source: Tensor, target: Tensor, slope: float
) -> Tensor:
    out = scores.new_empty(len(scores))
    tensors = starts, columns, scores, source, target, out
    _launch(softmax_kernel, (len(target),), tensors, slope, SCORES, warps=1)
    return out


def softmax_backward(
    starts: Tensor,
    columns: Tensor,
    source: Tensor,
    target: Tensor,
    weights: Tensor,
    grad: Tensor,
    slope: float,
) -> tuple[Tensor, ...]:
    """The gradients of each entry's score, of the sum of its two ends, and of `target`."""
    grads = tuple(weights.new_empty(len(like)) for like in (weights, weights, target))
    tensors = starts, columns, source, target, weights, grad, *grads
    _launch(softmax_backward_kernel, (len(target),), tensors, slope, SCORES, warps=1)
    return grads
