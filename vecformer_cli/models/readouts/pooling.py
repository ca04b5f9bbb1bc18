"""Graph-level readouts: pool each graph's nodes, then classify."""

from typing import ClassVar

from torch import Tensor

from vecformer_cli.core import Batch, Output
from vecformer_cli.models.graphs import Pooling, pool
from vecformer_cli.models.readouts.linear import LinearReadout
from vecformer_cli.ops.dense import take


class _Pooled(LinearReadout):
    levels = frozenset({"graph"})
    per_node = False
    pooling: ClassVar[Pooling]

    def forward(self, h: Tensor, batch: Batch, rows: Tensor | None) -> Output:
        return super().forward(take(pool(h, batch, self.pooling), rows), batch, rows)


class Mean(_Pooled):
    """A linear classifier on the mean of each graph's nodes."""

    pooling = "mean"


class Sum(_Pooled):
    """A linear classifier on the sum of each graph's nodes."""

    pooling = "sum"


class Max(_Pooled):
    """A linear classifier on the maximum over each graph's nodes."""

    pooling = "max"
