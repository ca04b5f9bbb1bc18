"""From the arrays in a file to a checked graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from vecformer_cli.datasets.fields import Graph
from vecformer_cli.ops.sparse import csr_tensor

Matrix = Any  # a NumPy array or a SciPy sparse one


def whole_numbers(values: Any, what: str) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "iuf":
        raise ValueError(f"{what} must be whole numbers, not {values.dtype.name}")
    if values.dtype.kind == "f" and len(odd := values[np.isinf(values) | (values != values.round())]):
        raise ValueError(f"{what} must be whole numbers, not {odd[0]}")
    return values.astype(np.int64)


def node_numbers(values: Any, num_nodes: int, what: str) -> np.ndarray:
    nodes = whole_numbers(values, what)
    if len(outside := nodes[(nodes < 0) | (nodes >= num_nodes)]):
        raise ValueError(f"{what} names node {outside[0]}, but the nodes are numbered 0 to {num_nodes - 1}")
    return nodes


def make_graph(features: Matrix, edges: Any, labels: np.ndarray, **per_node: Tensor) -> Graph:
    """An undirected graph without self-loops or repeated edges, from 2 × E `edges`."""
    if features.ndim != 2 or 0 in features.shape:
        raise ValueError(f"the features must be a nodes × columns matrix, not of shape {features.shape}")
    num_nodes = features.shape[0]
    if len(labels) != num_nodes:
        raise ValueError(f"there are {len(labels)} labels for {num_nodes} rows of features")
    source, target = node_numbers(edges, num_nodes, "the edge list")
    adjacency = sp.csr_array((source != target, (source, target)), shape=(num_nodes, num_nodes))
    edge_index = torch.from_numpy(np.stack((adjacency + adjacency.T).nonzero())).long()
    return Graph(x=to_tensor(features), edge_index=edge_index, y=torch.from_numpy(labels), **per_node)


def require_finite(features: Matrix, *, copy: bool = True) -> Matrix:
    """In float32."""
    with np.errstate(over="ignore"):
        features = features.astype(np.float32, copy=copy)
    if not np.isfinite(features.data if sp.issparse(features) else features).all():
        entries = sp.coo_array(features)
        first = np.flatnonzero(~np.isfinite(entries.data))[0]
        where = f"feature {entries.col[first]} of node {entries.row[first]}"
        raise ValueError(f"{where} is {entries.data[first]} as a 32-bit float")
    return features


def to_tensor(features: Matrix) -> Tensor:
    """Sparse CSR if under a quarter of the entries are set, where that is faster; otherwise dense."""
    is_sparse = sp.issparse(features)
    features = require_finite(features, copy=is_sparse)
    count = features.count_nonzero() if is_sparse else np.count_nonzero(features)
    if count >= features.shape[0] * features.shape[1] / 4:
        return torch.from_numpy(np.ascontiguousarray(features.toarray() if is_sparse else features))
    matrix = sp.csr_array(features)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return from_scipy(matrix)


def from_scipy(matrix: sp.csr_array) -> Tensor:
    starts, columns = (torch.from_numpy(part).long() for part in (matrix.indptr, matrix.indices))
    return csr_tensor(starts, columns, torch.from_numpy(matrix.data), matrix.shape)


def to_scipy(x: Tensor) -> sp.csr_array:
    return sp.csr_array((x.values(), x.col_indices(), x.crow_indices()), x.shape)


def normalise_rows(features: Matrix) -> Matrix:
    """Non-negative rows, each scaled to sum to 1."""
    totals = features.sum(1, dtype=np.float64)
    return sp.diags_array(1 / np.where(totals == 0, 1, totals)) @ features


def join_environments(parts: Sequence[tuple[Matrix, np.ndarray, np.ndarray]], **per_node: Tensor) -> Graph:
    """(features, edges, labels) triples as one disjoint graph, in which each is an environment."""
    features, edges, labels = zip(*parts, strict=True)
    sizes = np.array([len(part) for part in labels])
    shifted = [part + start for part, start in zip(edges, sizes.cumsum() - sizes, strict=True)]
    per_node = {"environment": torch.repeat_interleave(torch.from_numpy(sizes)), **per_node}
    return make_graph(sp.vstack(features, format="csr"), np.hstack(shifted), np.hstack(labels), **per_node)
