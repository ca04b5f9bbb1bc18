"""A node joined to all others of its graph (Gilmer et al., 2017), in the form of OGB's baselines.

One departure: LayerNorm for BatchNorm, which has nothing to work on when a batch is one graph.
"""

import torch
from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.models.graphs import graph_of_node, graph_sizes, pool
from vecformer_cli.ops.dense import Dropout


class VirtualNode(nn.Module):
    """Each layer's input gets its graph's state v added, and then  v = MLP(v + Σ_nodes h)."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.zeros(width))
        self.updates = nn.ModuleList(
            nn.Sequential(
                *(nn.Linear(width, 2 * width), nn.LayerNorm(2 * width), nn.ReLU()),
                *(nn.Linear(2 * width, width), nn.LayerNorm(width), nn.ReLU()),
                Dropout(dropout),
            )
            for _ in range(layers - 1)
        )

    def forward(self, depth: int, h: Tensor, batch: Batch, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """The input of layer `depth`, and the state for the next."""
        if state is None:
            state = self.first.expand(len(graph_sizes(batch)), -1)
        h = h + state.index_select(0, graph_of_node(batch))
        if depth < len(self.updates):
            state = self.updates[depth](state + pool(h, batch, "sum"))
        return h, state
