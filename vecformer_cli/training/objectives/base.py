"""What an objective must offer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from torch import Tensor, nn

from vecformer_cli.core import Batch, Configurable, Level, Task, Widths
from vecformer_cli.models.base import Model

MAIN = "main"  # the parameter group of an objective that has only one


class Objective(nn.Module, Configurable, ABC):
    """Holds the model and whatever else its loss needs, and is checkpointed with all of that."""

    levels: ClassVar[frozenset[Level]] = frozenset({"node", "graph"})  # the tasks that it supports
    uses_labels: ClassVar[bool] = True
    needs_environments: ClassVar[bool] = False  # it is then given their number; batches count them from 0
    reads_other_nodes: ClassVar[bool] = False  # than the batch's rows
    footprint: ClassVar[float] = 1  # how many forward passes it holds at once

    def __init__(
        self, model: Model, features: Widths, task: Task, options: Any, environments: int = 0
    ) -> None:
        super().__init__()
        self.model, self.task, self.options, self.environments = model, task, options, environments
        self.logged: dict[str, Tensor] = {}

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """Each group gets its own optimiser."""
        return {MAIN: list(self.parameters())}

    @abstractmethod
    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        """Yield (parameter group, loss). The loop steps that group before it asks for the next loss."""

    def log(self, **values: Tensor) -> None:
        """Record scalars. Their means over the epoch go to metrics.jsonl."""
        self.logged.update({name: value.detach() for name, value in values.items()})
