"""Reads a dense, CSR or CSC matrix in blocks, from memory or from its file."""

from typing import Any, NamedTuple

import h5py
import numpy as np
import scipy.sparse as sp


class Block(NamedTuple):
    """Some consecutive lines of the matrix, compressed. A line is a cell, or in CSC a gene."""

    values: np.ndarray
    indices: np.ndarray
    starts: np.ndarray


class Blocks:
    def __init__(self, matrix: Any) -> None:
        matrix = getattr(matrix, "group", matrix)  # that of a backed AnnData
        self._indices = None
        if isinstance(matrix, h5py.Group):
            self.shape = tuple(matrix.attrs["shape"])
            self.by_cell = matrix.attrs["encoding-type"] == "csr_matrix"
            self._values, self._indices, starts = matrix["data"], matrix["indices"], matrix["indptr"][:]
        elif sp.issparse(matrix):
            self.shape, self.by_cell = matrix.shape, matrix.format != "csc"
            matrix = matrix.tocsr() if self.by_cell else matrix
            self._values, self._indices, starts = matrix.data, matrix.indices, matrix.indptr
        else:
            self.shape, self.by_cell, self._values = matrix.shape, True, matrix
            starts = np.arange(self.shape[0] + 1) * self.shape[1]
        self.starts = starts.astype(np.int64)
        if self._values.dtype.kind not in "biuf":
            raise ValueError(f"its values are {self._values.dtype}, not numbers")
        lines = self.shape[0 if self.by_cell else 1]
        if len(starts) != lines + 1 or (np.diff(self.starts, prepend=0) < 0).any():
            raise ValueError("its sparse matrix is damaged, as happens when 32-bit offsets overflow")

    def read(self, lines: slice) -> Block:
        starts = self.starts[lines.start : lines.stop + 1]
        if self._indices is None:
            values = np.asarray(self._values[lines]).ravel()
            indices = np.tile(np.arange(self.shape[1], dtype=np.int32), len(starts) - 1)
        else:
            values, indices = (part[starts[0] : starts[-1]] for part in (self._values, self._indices))
        if not len(values) == len(indices) == starts[-1] - starts[0]:
            raise ValueError("its sparse matrix is cut short")
        if len(indices) and not 0 <= indices.min() <= indices.max() < self.shape[1 if self.by_cell else 0]:
            raise ValueError("its sparse matrix has an index out of range")
        return Block(_narrowest(values), indices.astype(np.int32, copy=False), starts - starts[0])


def _narrowest(values: np.ndarray) -> np.ndarray:
    """float32, unless rounding to it would change a value, and so could make a tie."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32, copy=False)
    return narrow if narrow is values or np.array_equal(narrow, values) else values.astype(np.float64)


def spans(starts: np.ndarray, size: int) -> list[slice]:
    """Consecutive lines that hold about `size` entries together."""
    count = len(starts) - 1
    cuts = np.unique([0, *np.searchsorted(starts, np.arange(size, starts[-1], size)), count]).tolist()
    return list(map(slice, cuts[:-1], cuts[1:]))
