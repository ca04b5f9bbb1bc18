"""The base of the models that do not split into an encoder and a readout."""

from abc import abstractmethod
from typing import Any

from torch import Tensor

from vecformer_cli.core import Batch, Output, Task
from vecformer_cli.models.base import Model
from vecformer_cli.models.graphs import pool
from vecformer_cli.ops.dense import Dropout, Linear, take


class NodeVectorModel(Model):
    """It makes a vector per node. A linear classifier reads that, or in a graph task each graph's mean."""

    levels = frozenset({"node", "graph"})
    layerwise = False

    def __init__(self, task: Task, options: Any) -> None:
        super().__init__()
        self.level, self.options, self.width = task.level, options, options.hidden
        self.dropout, self.classifier = Dropout(options.dropout), Linear(self.width, len(task.outputs))

    @property
    def hops(self) -> int:
        return self.options.layers

    @abstractmethod
    def encode(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Every node's vector, and the model's own loss."""

    def forward(self, batch: Batch, rows: Tensor | None = None) -> Output:
        h, aux_loss = self.encode(batch)
        h = take(h if self.level == "node" else pool(h, batch, "mean"), rows)
        return Output(self.classifier(self.dropout(h)), h, aux_loss)
