"""The plain loss on the training labels."""

from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor

from vecformer_cli.core import Batch, Task
from vecformer_cli.training.objectives.base import MAIN, Objective


def supervised_loss(task: Task, logits: Tensor, y: Tensor) -> Tensor:
    """The mean loss over the labels that are known."""
    if task.has_classes:
        return F.cross_entropy(logits.float(), y, ignore_index=-1)
    loss = F.mse_loss if task.kind == "regression" else F.binary_cross_entropy_with_logits
    known = ~y.isnan()
    return (loss(logits.float(), y.float().nan_to_num(), reduction="none") * known).sum() / known.sum().clamp(
        min=1
    )


class Supervised(Objective):
    """Cross-entropy, or squared error in a regression."""

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        assert batch.y is not None
        output = self.model(batch, batch.rows)
        loss = supervised_loss(self.task, output.logits, batch.y)
        yield MAIN, loss if output.aux_loss is None else loss + output.aux_loss
