"""Many small graphs as one graph with a `batch` vector."""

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
        raise ValueError(
            f"each row must hold {len(sizes)} numbers from 0, below {', '.join(map(str, sizes))}"
        )
    if sum(sizes) > MOST_CATEGORIES:
        raise ValueError(f"its labels take {sum(sizes):,} values, past the limit of {MOST_CATEGORIES:,}")
    columns = (codes + np.cumsum(sizes) - sizes).ravel()
    starts = np.arange(len(codes) + 1) * len(sizes)
    return sp.csr_array((np.ones(len(columns), np.float32), columns, starts), (len(codes), sum(sizes)))


def make_collection(
    graph_of_node: np.ndarray,
    features: Matrix,
    edges: np.ndarray,
    edge_features: Matrix | None,
    y: np.ndarray,
) -> Graph:
    """Undirected graphs without self-loops or repeated edges. `graph_of_node` ascends from 0 without gaps."""
    from torch_geometric.utils import remove_self_loops, to_undirected  # slow, and node tasks need none of it

    edge_attr = None if edge_features is None else to_tensor(edge_features).to_dense()
    edge_index, edge_attr = remove_self_loops(torch.from_numpy(edges), edge_attr)
    edge_index, edge_attr = to_undirected(edge_index, edge_attr, len(graph_of_node), reduce="mean")
    return Graph(
        x=to_tensor(features),
        edge_index=edge_index,
        edge_attr=edge_attr,
        y=torch.from_numpy(y),
        batch=torch.from_numpy(graph_of_node),
    )
