"""The base of the models that do not split into an encoder and a readout."""

from abc import abstractmethod
from typing import Any

from torch import Tensor

from vecformer_cli.plugin import Batch, Dropout, InputLayer, Linear, Model, Output, Task, Widths, pool, take


class NodeVectorModel(Model):
    """It makes a vector per node. A linear classifier reads that, or in a graph task each graph's mean."""

    levels = frozenset({"node", "graph"})
    layerwise = False

    def __init__(self, features: Widths, task: Task, options: Any) -> None:
        super().__init__()
        self.level, self.options, self.width = task.level, options, options.hidden
        self.dropout, self.classifier = Dropout(options.dropout), Linear(self.width, len(task.outputs))
        self.input = InputLayer(features.node, self.width, options.input_dropout)
        self.add_layers(options)

    @abstractmethod
    def add_layers(self, options: Any) -> None:
        """Those between the input layer and the classifier."""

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
