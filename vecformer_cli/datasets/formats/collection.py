"""Many small graphs as one graph with a `batch` vector."""

import warnings
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
import torch

from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.graphs import Matrix, to_tensor

MOST_CATEGORIES = 100_000


def one_hot(codes: np.ndarray, sizes: Sequence[int]) -> sp.csr_array:
    """Category numbers as one block of columns per category. A linear map of it is an embedding."""
    if codes.shape[1] != len(sizes) or ((codes < 0) | (codes >= sizes)).any():
        limits = ", ".join(map(str, sizes))
        raise ValueError(f"each row must hold {len(sizes)} numbers from 0, below {limits}")
    if sum(sizes) > MOST_CATEGORIES:
        raise ValueError(f"its labels take {sum(sizes):,} values, past the limit of {MOST_CATEGORIES:,}")
    columns = (codes + np.cumsum(sizes) - sizes).ravel()
    starts = np.arange(len(codes) + 1) * len(sizes)
    return sp.csr_array((np.ones(len(columns), np.float32), columns, starts), (len(codes), sum(sizes)))


def make_collection(
    batch: np.ndarray, features: Matrix, edges: np.ndarray, edge_features: Matrix | None, y: np.ndarray
) -> Graph:
    """Undirected, without self-loops or repeated edges. `batch`, each node's graph, ascends without gaps."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyG's own use of torch.jit
        from torch_geometric.utils import remove_self_loops, to_undirected  # slow, so only where it is needed

    edge_attr = None if edge_features is None else to_tensor(edge_features).to_dense()
    edge_index, edge_attr = remove_self_loops(torch.from_numpy(edges), edge_attr)
    edge_index, edge_attr = to_undirected(edge_index, edge_attr, len(batch), reduce="mean")
    x, labels = to_tensor(features), torch.from_numpy(y)
    return Graph(x=x, edge_index=edge_index, edge_attr=edge_attr, y=labels, batch=torch.from_numpy(batch))
