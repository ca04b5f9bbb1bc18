"""Online k-means: centroids that follow moving averages of their members (van den Oord et al., 2017)."""

import torch
from torch import Tensor, nn

from vecformer_cli.plugin import linear

DECAY = 0.9  # per step. Whole-graph training has few steps, so it is lower than the usual 0.99.
_DESERTED = 0.01  # of an equal share of the rows


class Centroids(nn.Module):
    means: Tensor
    shares: Tensor  # of the rows, per centroid

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(count, width))
        self.register_buffer("shares", torch.zeros(count))

    def closeness(self, rows: Tensor) -> Tensor:
        """−‖row − centroid‖² / 2, but for a constant per row."""
        return linear(rows, self.means, self.means.square().sum(1) / -2)

    @torch.no_grad()
    def follow(self, rows: Tensor) -> None:
        """One step. A centroid without members, as all are at first, moves to a random row."""
        rows, count = rows.float(), len(self.shares)
        fresh = rows[torch.randint(len(rows), (count,), device=rows.device)]
        is_deserted = self.shares < _DESERTED / count
        # New tensors, as a loss that is still to be differentiated may hold the old ones.
        self.means = torch.where(is_deserted[:, None], fresh, self.means)
        nearest = self.closeness(rows).argmax(1)
        shares = torch.zeros_like(self.shares).index_add_(0, nearest, rows.new_ones(len(rows))) / len(rows)
        sums = torch.zeros_like(self.means).index_add_(0, nearest, rows) / len(rows)
        earlier = torch.where(is_deserted, _DESERTED / count, DECAY * self.shares)
        self.shares = earlier + (1 - DECAY) * shares
        self.means = (earlier[:, None] * self.means + (1 - DECAY) * sums) / self.shares[:, None]
