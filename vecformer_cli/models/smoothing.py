"""Over-smoothing: how alike a model's layers make the nodes of a graph."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.models.graphs import graph_sizes, pool


def mean_average_distance(h: Tensor, batch: Batch) -> Tensor:
    """Per graph of two nodes or more, the mean of 1 − cos(h_i, h_j) over i ≠ j (after Chen et al., 2020).

    For unit vectors Σ_{i≠j} u_i·u_j = ‖Σ u_i‖² − Σ ‖u_i‖², so no pair is visited.
    """
    unit, sizes = F.normalize(h.float(), dim=1), graph_sizes(batch)
    cosines = pool(unit, batch, "sum").square().sum(1) - pool(unit.square(), batch, "sum").sum(1)
    return torch.clamp(1 - cosines / (sizes * (sizes - 1)), min=0)[sizes > 1]
