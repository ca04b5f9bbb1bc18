"""Dropout and a linear classifier."""

from pydantic import Field
from torch import Tensor

from vecformer_cli.core import Batch, Options, Output, Task
from vecformer_cli.models.base import Readout
from vecformer_cli.ops.dense import Dropout, Linear


class LinearOptions(Options):
    dropout: float = Field(0.3, ge=0, lt=1)


class LinearReadout(Readout):
    """A linear classifier on each node's vector."""

    replayable = True
    options_class = LinearOptions

    def __init__(self, width: int, task: Task, options: LinearOptions) -> None:
        super().__init__()
        self.dropout = Dropout(options.dropout)
        self.linear = Linear(width, len(task.outputs))

    def forward(self, h: Tensor, batch: Batch, rows: Tensor | None) -> Output:
        return Output(self.linear(self.dropout(h)), h)
