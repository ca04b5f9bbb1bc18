"""The random-walk encoding (Dwivedi et al., 2022): the chance that a walk is back at its start after k steps.

Unlike eigenvectors or node2vec, it means the same on any graph. Node i starts a walk in column i mod PROBES,
with a random sign. So it is exact in a graph of up to PROBES nodes, and unbiased in a larger one.
"""

import numpy as np
import torch
from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.propagation import neighbour_mean
from vecformer_cli.models.graphs import graph_spans

STEPS, PROBES = 8, 256
WALKS = "walks"  # its name among a batch's extras
_PROBES_AT_ONCE = 64


def place_in_graph(batch: Batch) -> Tensor:
    first, _ = graph_spans(batch)
    return torch.arange(len(first), device=first.device) - first


def fixed_draws(batch: Batch, stream: int) -> Tensor:
    """A number in [0, 1) per node, which depends only on its place in its graph, and so not on the batch."""
    places = place_in_graph(batch)
    return torch.from_numpy(np.random.RandomState(stream).random_sample(len(places))).to(places.device)[
        places
    ]


def return_chances(graph: Batch) -> Tensor:
    """nodes × STEPS."""
    return graph.cached_for_edges(_return_chances)


def _return_chances(graph: Batch) -> Tensor:
    column, signs = place_in_graph(graph) % PROBES, (fixed_draws(graph, 0) < 0.5).float() * 2 - 1
    chances = signs.new_zeros(STEPS, len(signs))
    for columns in torch.arange(int(column.max()) + 1, device=column.device).split(_PROBES_AT_ONCE):
        starts = walks = (column[:, None] == columns) * signs[:, None]
        for step in range(STEPS):
            walks = neighbour_mean(walks, graph)
            chances[step] += (walks * starts).sum(1)
    return chances.T.contiguous()
