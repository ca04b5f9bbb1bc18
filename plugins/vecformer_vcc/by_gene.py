"""The matrix turned gene by gene. It is read once, and what exceeds the memory allowed waits on disk."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from vecformer_cli.plugin import VecformerError, kernel
from vecformer_vcc.blocks import Block, Blocks, spans
from vecformer_vcc.progress import in_threads

MEMORY_BYTES = 2 << 30
# Entries in a block. Small ones stay in the cache, but every block of genes visits every block of cells.
SMALLEST_BLOCK, LARGEST_BLOCK = 1 << 18, 1 << 23


class Piece(NamedTuple):
    """Non-zero entries of consecutive genes, gene after gene."""

    values: np.ndarray
    cells: np.ndarray
    starts: np.ndarray  # of each gene


Reader = Callable[[int, int], np.ndarray]


class _Shelf:
    def __init__(self) -> None:
        self.file, self._lock, self._held = tempfile.TemporaryFile(), threading.Lock(), 0  # noqa: SIM115

    def put(self, array: np.ndarray) -> Reader:
        """Returns how to get a part of it back."""
        with self._lock:
            if self._held + array.nbytes <= MEMORY_BYTES:
                self._held += array.nbytes
                return lambda start, stop: array[start:stop]
            if shutil.disk_usage(tempfile.gettempdir()).free < 2 * array.nbytes:
                raise VecformerError(
                    f"{tempfile.gettempdir()} is full: a large screen needs 8 bytes there per non-zero "
                    "value. Set TMPDIR to a folder with more room."
                )
            offset, dtype = self.file.seek(0, 2), array.dtype
            self.file.write(array.data)

        # Not a memory map, whose pages would count as the process's own.
        def read(start: int, stop: int) -> np.ndarray:
            part = np.empty(stop - start, dtype)
            with self._lock:
                self.file.seek(offset + start * dtype.itemsize)
                self.file.readinto(part.data)
            return part

        return read


class _Tile(NamedTuple):
    """One block of the input."""

    values: Reader
    cells: Reader
    starts: np.ndarray  # of every gene


class ByGene(AbstractContextManager["ByGene"]):
    """The non-zero values of the cells that `kept` marks, in the columns that `is_gene` marks."""

    def __init__(self, blocks: Blocks, kept: np.ndarray, is_gene: np.ndarray, threads: int) -> None:
        self._blocks, self._kept, self._shelf, self._lock = blocks, kept, _Shelf(), threading.Lock()
        self._is_gene = is_gene
        self.totals = np.zeros(len(kept))  # of each cell
        self.smallest, self.largest = np.float64(0), np.float64(0)
        self.is_whole, self.is_float32 = True, True
        size = int(np.clip(200 * np.sqrt(blocks.starts[-1]), SMALLEST_BLOCK, LARGEST_BLOCK))
        wanted = [lines for lines in spans(blocks.starts, size) if not blocks.by_cell or kept[lines].any()]
        self._tiles = in_threads("Reading the cells", self._turn, wanted, threads)
        self.starts = np.sum([tile.starts for tile in self._tiles], 0)
        self.gene_spans = spans(self.starts, size)

    def __exit__(self, *_: object) -> None:
        self._shelf.file.close()

    def pieces(self, genes: slice) -> Iterator[Piece]:
        for tile in self._tiles:
            starts = tile.starts[genes.start : genes.stop + 1]
            if (start := starts[0]) < (stop := starts[-1]):
                yield Piece(tile.values(start, stop), tile.cells(start, stop), starts - start)

    def _turn(self, lines: slice) -> _Tile:
        block, by_cell = self._blocks.read(lines), self._blocks.by_cell
        if _has_repeats(block.indices, block.starts, max(self._blocks.shape)):
            matrix = sp.csr_array(block, copy=True)
            matrix.sum_duplicates()
            block = Block(matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int64))
        wanted = block, lines.start, by_cell, self._kept, self._is_gene
        starts = _count(*wanted).cumsum()
        values, cells = np.empty(starts[-1], block.values.dtype), np.empty(starts[-1], np.int32)
        totals = _scatter(*wanted, Piece(values, cells, starts.copy()))
        is_whole = self.is_whole and np.array_equal(values, np.rint(values))
        smallest, largest = values.min(initial=0), values.max(initial=0)
        with self._lock:
            self.totals[lines if by_cell else slice(None)] += totals
            self.smallest = np.minimum(self.smallest, smallest)
            self.largest = np.maximum(self.largest, largest)
            self.is_whole &= is_whole
            self.is_float32 &= values.dtype == np.float32
        return _Tile(self._shelf.put(values), self._shelf.put(cells), starts[np.append(self._is_gene, True)])


# In the kernels, unsigned indices spare numba its check for negative ones.


@kernel
def _has_repeats(indices: np.ndarray, starts: np.ndarray, width: int) -> bool:
    """A sparse matrix may hold one entry in several parts."""
    last_line = np.full(width, -1, np.int32)
    for line in range(len(starts) - 1):
        own, falls = indices[starts[line] : starts[line + 1]], 0
        for place in range(len(own) - 1):
            falls += own[place] >= own[place + 1]
        if falls:
            for index in own:
                if last_line[index] == line:
                    return True
                last_line[index] = line
    return False


@kernel
def _count(block: Block, first: int, by_cell: bool, kept: np.ndarray, is_gene: np.ndarray) -> np.ndarray:
    """A zero, and then each gene's entries. `first` is the number of the block's first line."""
    values, indices, starts = block
    counts = np.zeros(len(is_gene) + 1, np.int64)
    for line in range(len(starts) - 1):
        for entry in range(np.uint64(starts[line]), np.uint64(starts[line + 1])):
            major, minor = np.uint32(first + line), np.uint32(indices[entry])
            cell, gene = (major, minor) if by_cell else (minor, major)
            counts[gene + np.uint32(1)] += kept[cell] & is_gene[gene] & (values[entry] != 0)
    return counts


@kernel
def _scatter(
    block: Block, first: int, by_cell: bool, kept: np.ndarray, is_gene: np.ndarray, out: Piece
) -> np.ndarray:
    """Fills `out`, whose starts it uses up, and returns the total of each of the block's cells."""
    (values, indices, starts), (out_values, out_cells, next_place) = block, out
    totals = np.zeros(len(starts) - 1 if by_cell else len(kept))
    for line in range(len(starts) - 1):
        for entry in range(np.uint64(starts[line]), np.uint64(starts[line + 1])):
            major, minor = np.uint32(first + line), np.uint32(indices[entry])
            cell, gene = (major, minor) if by_cell else (minor, major)
            if kept[cell] and is_gene[gene] and values[entry] != 0:
                place = np.uint64(next_place[gene])
                next_place[gene] += 1
                out_values[place], out_cells[place] = values[entry], cell
                totals[np.uint32(line) if by_cell else cell] += values[entry]
    return totals
