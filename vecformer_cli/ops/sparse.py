"""Sparse aggregation, the one primitive under every convolution.

Edges are sorted into CSR once and carry one scalar each, so no edges × width tensor is ever built whole.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vecformer_cli.ops import cuda, edge_kernels
from vecformer_cli.ops.dense import product_type
from vecformer_cli.ops.scalars import as_arrays, suits_kernels
from vecformer_cli.ops.threads import in_threads

MOST_GATHERED = 1 << 24  # numbers at a time


def csr_tensor(row_starts: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Within a row, the columns must ascend and differ."""
    is_checked = torch.sparse.check_sparse_tensor_invariants.is_enabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")
        return torch.sparse_csr_tensor(row_starts, columns, values, shape, check_invariants=is_checked)


def with_values(x: Tensor, values: Tensor) -> Tensor:
    """A CSR matrix with other values in its entries."""
    return csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)


@dataclass(frozen=True, eq=False)
class SparsePattern:
    """Where the entries of a sparse matrix lie, row by row. A row's have any order, and may repeat."""

    row_starts: Tensor
    columns: Tensor
    num_columns: int

    @classmethod
    def sort(cls, rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> tuple[SparsePattern, Tensor]:
        """The pattern of the given entries, and the order in which it holds them."""
        rows, order = rows.sort(stable=True)
        # Not bincount, which waits for a GPU.
        starts = torch.searchsorted(rows, torch.arange(shape[0] + 1, device=rows.device))
        return cls(starts, columns[order], shape[1]), order

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_starts) - 1, self.num_columns

    @cached_property
    def counts(self) -> Tensor:
        """Entries per row."""
        return self.row_starts.diff()

    @cached_property
    def rows(self) -> Tensor:
        """Each entry's row."""
        return torch.repeat_interleave(self.counts, output_size=len(self.columns))

    @cached_property
    def transposed(self) -> tuple[SparsePattern, Tensor]:
        return SparsePattern.sort(self.columns, self.rows, self.shape[::-1])

    def suits_kernels(self, values: Tensor) -> bool:
        return suits_kernels(values, len(self.columns) * values.shape[1:].numel())

    def in_threads[T](self, work: Callable[[slice, Any, Any], T]) -> list[T]:
        """`work(rows, their starts and the next, columns)` on ranges with equally many entries."""
        starts, columns = as_arrays(self.row_starts.long(), self.columns.long())

        def on_rows_within(entries: slice) -> T:
            first, end = starts[:-1].searchsorted([entries.start, entries.stop])
            return work(slice(first, end), starts[first : end + 1], columns)

        return in_threads(on_rows_within, len(columns) + 1)

    def select(self, rows: Tensor) -> SparsePattern:
        """The given rows alone, in the given order."""
        starts, entries = self.entries_of(rows)
        return SparsePattern(starts, self.columns[entries], self.num_columns)

    def entries_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Where each of these rows starts among their entries, and those entries' places."""
        counts = self.row_starts[rows + 1] - self.row_starts[rows]
        starts = _starts(counts)
        shift = (self.row_starts[rows] - starts[:-1]).repeat_interleave(counts)
        return starts, torch.arange(len(shift), device=shift.device) + shift


def take_rows(x: Tensor, rows: Tensor) -> Tensor:
    """Of a dense or a sparse CSR matrix."""
    if not x.is_sparse_csr:
        return x.index_select(0, rows)
    starts, entries = SparsePattern(x.crow_indices(), x.col_indices(), x.shape[1]).entries_of(rows)
    return csr_tensor(starts, x.col_indices()[entries], x.values()[entries], (len(rows), x.shape[1]))


def _starts(counts: Tensor) -> Tensor:
    return F.pad(counts.cumsum(0), (1, 0))


def aggregate(pattern: SparsePattern, weights: Tensor, h: Tensor) -> Tensor:
    """out[i] = Σ weights[e] · h[j] over the entries e = (i, j)."""
    # Sums over many neighbours need fp32. The CPU's kernel and Triton's sum bf16 in that by themselves.
    sums_wide = h.is_cpu or cuda.suits_triton(h)
    return _Aggregate.apply(pattern, widened(weights), h.to(product_type(h)) if sums_wide else widened(h))


def entry_dots(pattern: SparsePattern, left: Tensor, right: Tensor) -> Tensor:
    """out[e] = left[i] · right[j] for each entry e = (i, j), in at least fp32."""
    if not ((pattern.suits_kernels(left) or cuda.suits_triton(left)) and left.dtype == right.dtype):
        left, right = widened(left), widened(right)
    return _EntryDots.apply(pattern, left, right)


def row_dots(left: Tensor, right: Tensor) -> Tensor:
    """Of each row with its like, in at least fp32, and on a CPU with no temporary the size of the rows."""
    if left.is_cuda:  # where sorting the pattern for the gradient costs more than the temporary
        return (widened(left) * right).sum(1)
    every = torch.arange(len(left) + 1, device=left.device)
    return entry_dots(SparsePattern(every, every[:-1], len(left)), left, right)


def squared_norms(rows: Tensor) -> Tensor:
    return row_dots(rows, rows)


def row_sums(pattern: SparsePattern, values: Tensor) -> Tensor:
    return torch.segment_reduce(values, "sum", offsets=pattern.row_starts, unsafe=True)


def wide_type(tensor: Tensor) -> torch.dtype:
    """At least fp32, also under autocast."""
    return torch.promote_types(tensor.dtype, torch.float32)


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(wide_type(tensor))


def _multiply(pattern: SparsePattern, weights: Tensor, h: Tensor) -> Tensor:
    if cuda.suits_triton(h):
        from vecformer_cli.ops import edge_triton  # only torch's CUDA builds bring Triton

        return edge_triton.multiply(pattern.row_starts, pattern.columns, weights, h)
    # On a CPU this is over twice as fast as a product with a sparse tensor.
    return F.embedding_bag(
        pattern.columns,
        h.detach().contiguous(),
        pattern.row_starts,
        mode="sum",
        per_sample_weights=weights.detach().to(h.dtype).contiguous(),
        include_last_offset=True,
    )


def _aggregate_transposed(pattern: SparsePattern, weights: Tensor, h: Tensor) -> Tensor:
    transposed, order = pattern.transposed
    return aggregate(transposed, weights.index_select(0, order), h)


def _dots(pattern: SparsePattern, left: Tensor, right: Tensor) -> Tensor:
    if pattern.suits_kernels(left):
        dots = torch.empty(len(pattern.columns), dtype=torch.float32)
        lefts, rights, out = as_arrays(left, right, dots)
        pattern.in_threads(lambda rows, *where: edge_kernels.dots(*where, lefts[rows], rights, out))
        return dots
    if cuda.suits_triton(left):
        from vecformer_cli.ops import edge_triton

        return edge_triton.dots(pattern.rows, pattern.columns, left, right)
    if len(pattern.columns) > len(left) * len(right):  # more entries than there are pairs
        with torch.autocast(left.device.type, enabled=False):
            return (left @ right.T)[pattern.rows, pattern.columns]
    # A CSR tensor's columns must ascend and differ, so each entry gets a column of its own. Sorting and
    # merging them instead would make every step wait for a GPU.
    left, parts, first = left.contiguous(), [], 0
    for columns in pattern.columns.split(max(MOST_GATHERED // max(left.shape[1], 1), 1)):
        count = len(columns)
        starts = (pattern.row_starts - first).clamp(0, count)
        own = torch.arange(count, dtype=starts.dtype, device=starts.device)
        mask = csr_tensor(starts, own, left.new_zeros(count), (len(left), count))
        parts.append(
            torch.sparse.sampled_addmm(mask, left, right.index_select(0, columns).T, beta=0).values()
        )
        first += count
    return torch.cat(parts)


# The two operations are each other's gradient. Autograd's own would build a dense rows × columns matrix.


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: SparsePattern, weights: Tensor, h: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(weights, h if ctx.needs_input_grad[1] else None)
        return _multiply(pattern, weights, h)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        weights, h = ctx.saved_tensors
        _, for_weights, for_h = ctx.needs_input_grad
        return (
            None,
            entry_dots(ctx.pattern, grad, h) if for_weights else None,
            _aggregate_transposed(ctx.pattern, weights, grad) if for_h else None,
        )


class _EntryDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: SparsePattern, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        return _dots(pattern, left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        left, right = ctx.saved_tensors
        return None, aggregate(ctx.pattern, grad, right), _aggregate_transposed(ctx.pattern, grad, left)
