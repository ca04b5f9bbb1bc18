"""A node's roles and position as further features. They follow its own, and come before any labels."""

from copy import copy

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from vecformer_cli.datasets import position, structure
from vecformer_cli.datasets.adjacency import adjacency_of
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.graphs import from_scipy, to_scipy
from vecformer_cli.datasets.label_input import with_zeros
from vecformer_cli.ops.spill import large_empty

WIDTH = structure.ROLES + position.WIDTH
POSITION_COLUMNS = range(structure.ROLES, WIDTH)  # within a graph's `structure`
# Each role then varies about as much as a column that is scaled to at most 1, and so does each coordinate.
ROLE_SCALE, POSITION_SCALE, FURTHEST_ROLE = 0.5, 2, 4
LEAST_DEVIATION = 0.5  # magnified further, a role that hardly varies would leap in the next graph


def role_moments(graph: Graph, seen: Tensor) -> Tensor:
    """Each role's mean and deviation over the `seen` nodes. One that does not vary there is ignored."""
    measures = torch.from_numpy(structure.roles(adjacency_of(graph)))[seen].double()
    deviation, mean = torch.std_mean(measures, 0, correction=0)
    return torch.stack(
        [mean, deviation.clamp(min=LEAST_DEVIATION).masked_fill(deviation < 1e-3, torch.inf)]
    ).float()


def positions_by_row(graph: Graph, rows: int) -> Tensor:
    """For the dataset's `rows` nodes, of which `graph` may be a part. The others get zeros."""
    stored = torch.zeros(rows, position.WIDTH, dtype=torch.float16)
    stored[graph.get("nodes", slice(None))] = torch.from_numpy(position.position(adjacency_of(graph))).half()
    return stored


def with_structure(graph: Graph, moments: Tensor, positions: Tensor, rows: Tensor) -> Graph:
    """`rows` has each node's row in `positions`, or -1. `structure` is as wide with or without those."""
    adjacency, full = adjacency_of(graph), copy(graph)
    roles = (torch.from_numpy(structure.roles(adjacency)) - moments[0]) / moments[1]
    added = ROLE_SCALE * roles.clamp(-FURTHEST_ROLE, FURTHEST_ROLE)
    if len(positions):
        places = position.carried_over(positions.numpy(), rows.numpy(), adjacency)
        added = torch.cat([added, POSITION_SCALE * torch.from_numpy(places)], 1)
    full.x, full.own_columns = with_columns(graph.x, added), graph.x.shape[1]
    is_shared = len(positions) and not full.x.is_sparse_csr
    full.structure = full.x[:, -WIDTH:] if is_shared else F.pad(added, (0, WIDTH - added.shape[1]))
    return full


def without_positions(graph: Graph, columns: range) -> Graph:
    unplaced = copy(graph)
    unplaced.x, unplaced.structure = (
        with_zeros(graph.x, columns),
        with_zeros(graph.structure, POSITION_COLUMNS),
    )
    return unplaced


def with_columns(x: Tensor, added: Tensor) -> Tensor:
    if x.is_sparse_csr:
        return from_scipy(sp.hstack([to_scipy(x), sp.csr_array(np.asarray(added, np.float32))], format="csr"))
    out = large_empty(len(x), x.shape[1] + added.shape[1])
    out[:, : x.shape[1]], out[:, x.shape[1] :] = x, added
    return out


def own_features(graph: Graph) -> Tensor:
    """Without the columns that the encoding added."""
    x, count = graph.x, graph.get("own_columns", graph.x.shape[1])
    return from_scipy(to_scipy(x)[:, :count]) if x.is_sparse_csr else x[:, :count]
