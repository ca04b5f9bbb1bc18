"""A graph's edges in the form that its summaries read: without weights, repeats or self-loops."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from vecformer_cli.datasets.fields import Graph
from vecformer_cli.ops import graph_kernels
from vecformer_cli.ops.threads import in_threads

_ROWS_PER_THREAD = 2048  # fewer are not worth a thread


class Adjacency:
    """Two nodes are neighbours if an edge joins them either way. `values` are nodes × columns."""

    def __init__(self, directed: sp.csr_array) -> None:
        self.directed = directed  # sources × targets
        both = directed + directed.T
        self._both = directed if both.nnz == directed.nnz else both
        self.degree = np.diff(self._both.indptr)
        self.summaries: dict[str, np.ndarray] = {}

    @classmethod
    def of(cls, edge_index: Tensor, nodes: int) -> Self:
        sources, targets = edge_index.cpu().numpy().astype(np.int32)
        directed = sp.csr_array((sources != targets, (sources, targets)), (nodes, nodes))
        directed.eliminate_zeros()
        return cls(directed)

    def __len__(self) -> int:
        return len(self.degree)

    def _reduce(self, kernel: Any, values: np.ndarray, out: np.ndarray) -> np.ndarray:
        starts, columns, values = self._both.indptr, self._both.indices, np.ascontiguousarray(values)
        in_threads(
            lambda rows: kernel(starts[rows.start :], columns, values, out[rows]), len(out), _ROWS_PER_THREAD
        )
        return out

    def sum(self, values: np.ndarray) -> np.ndarray:
        return self._reduce(graph_kernels.sums, values, np.zeros(values.shape, values.dtype))

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.sum(values) / self.degree.clip(min=1).astype(values.dtype)[:, None]

    def max(self, values: np.ndarray) -> np.ndarray:
        """A node without neighbours keeps its own values."""
        return self._reduce(graph_kernels.maxima, values, values.copy(order="C"))

    def step(self, values: np.ndarray, added: float = 0) -> np.ndarray:
        """D^-½ A D^-½ values, with `added` added to each degree."""
        scale = (self.degree + added).clip(min=1).astype(values.dtype)[:, None] ** -0.5
        out = self.sum(values * scale)
        out *= scale
        return out

    def spread(self, values: np.ndarray, reach: float, steps: int = 10) -> np.ndarray:
        """Personalised PageRank with self-loops: each step passes on the share `reach`, and restarts."""
        state, own = values, reach / (self.degree + 1).astype(values.dtype)[:, None]
        for _ in range(steps):
            state = reach * self.step(state, 1) + own * state + (1 - reach) * values
        return state

    @cached_property
    def triangles(self) -> np.ndarray:
        return graph_kernels.triangles(self._both.indptr, self._both.indices)

    @cached_property
    def core_numbers(self) -> np.ndarray:
        cores, order = self.degree.copy(), self.degree.argsort()
        firsts = cores[order].searchsorted(np.arange(cores.max() + 1))
        graph_kernels.peel(self._both.indptr, self._both.indices, cores, order, firsts)
        return cores


_of_edges = WeakIdKeyDictionary()


def adjacency_of(graph: Graph) -> Adjacency:
    """It is kept, with its summaries, for as long as the graph's `edge_index` lives."""
    if graph.edge_index not in _of_edges:
        _of_edges[graph.edge_index] = Adjacency.of(graph.edge_index, len(graph.x))
    return _of_edges[graph.edge_index]


def summary(compute: Callable[[Adjacency], np.ndarray]) -> Callable[[Adjacency], np.ndarray]:
    """Computes once per graph. The result is shared, so do not change it."""

    @wraps(compute)
    def once(adjacency: Adjacency) -> np.ndarray:
        if compute.__name__ not in adjacency.summaries:
            adjacency.summaries[compute.__name__] = compute(adjacency)
        return adjacency.summaries[compute.__name__]

    return once
