"""Structural shifts of any one graph (after Bazhenov et al., 2023, arXiv:2302.13875), and environments.

Each shift ranks the nodes. The upper half of the labelled ones is split as usual, and the rest is `ood`.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.base import Dataset, is_labelled
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.structure import pagerank

SHIFTED = "ood"
BANDS = 3  # the environments along a shift
SMALLEST_SIDE = 0.1
_STEPS = 50  # of PageRank. Nodes further than this from the centre tie in locality.


def _pagerank(links: sp.csr_array) -> np.ndarray:
    return pagerank(links, np.ones(links.shape[0]), _STEPS)


def _locality(links: sp.csr_array) -> np.ndarray:
    """PageRank with every restart at the node of the highest PageRank."""
    centre = _pagerank(links).astype(np.float32).argmax()
    return pagerank(links, (np.arange(links.shape[0]) == centre).astype(float), _STEPS)


SHIFTS: dict[str, Callable[[sp.csr_array], np.ndarray]] = {
    "degree": lambda links: links.sum(0) + links.sum(1),
    "pagerank": _pagerank,
    "locality": _locality,
}


def shifted_sides(dataset: Dataset, name: str) -> tuple[Tensor, Tensor]:
    """Each node's rank, and the labelled nodes that lie beyond the shift. Ties stay on one side."""
    graph = dataset.graph
    if dataset.task.level != "node" or len(graph.y) != len(graph.x):
        raise VecformerError(
            f"--split {name} divides a graph's nodes, which are not this data's rows. Change it."
        )
    if SHIFTED in dataset.held_out:
        raise VecformerError(f"This dataset has a shift of its own. Leave out --split {name}.")
    links = sp.csr_array((np.ones(graph.num_edges), tuple(graph.edge_index.numpy())), (len(graph.x),) * 2)
    # In 32 bits, so that the order of a sum does not part nodes that are alike.
    ranks, labelled = torch.from_numpy(SHIFTS[name](links)).float(), is_labelled(graph.y)
    values, counts = ranks[labelled].unique(return_counts=True)
    off_centre = (counts.cumsum(0) / counts.sum() - 0.5).abs()
    if not len(values) or off_centre.min() > 0.5 - SMALLEST_SIDE:
        raise VecformerError(
            f"Nearly all labelled nodes have the same {name}, so it cannot divide them. Change --split."
        )
    return ranks, (labelled & (ranks <= values[off_centre.argmin()])).nonzero()[:, 0]


def number_environments(graph: Graph, rows: Tensor, *, is_shifted: bool) -> int:
    """Number the training rows' environments from 0, in place, and count them.

    A shifted split lists those rows by rank, so if the data names no environments, bands of them serve.
    """
    if "environment" in graph:
        numbers = graph.environment[rows].unique(return_inverse=True)[1]
    elif is_shifted:
        numbers = (torch.arange(len(rows)) * BANDS // len(rows)).unique(return_inverse=True)[1]
    else:
        return 0
    graph.environment = torch.full((len(graph.y),), -1).index_copy_(0, rows, numbers)
    return len(numbers.unique())
