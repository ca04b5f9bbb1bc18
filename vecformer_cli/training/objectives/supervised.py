"""The plain loss on the training labels."""

from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor

from vecformer_cli.core import Batch, Output, Task
from vecformer_cli.training.objectives.base import MAIN, Objective


def row_losses(task: Task, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, summed over its labels that are known, and how many those are."""
    if task.has_classes and y.is_floating_point():  # probabilities, as self-training gives
        return F.cross_entropy(logits.float(), y, reduction="none"), y.sum(1)
    if task.has_classes:
        return F.cross_entropy(logits.float(), y, ignore_index=-1, reduction="none"), (y >= 0).float()
    loss = F.mse_loss if task.kind == "regression" else F.binary_cross_entropy_with_logits
    known = ~y.isnan()
    losses = loss(logits.float(), y.float().nan_to_num(), reduction="none") * known
    return losses.sum(1), known.sum(1).float()


def supervised_loss(task: Task, logits: Tensor, y: Tensor) -> Tensor:
    """The mean loss over the labels that are known."""
    losses, counts = row_losses(task, logits, y)
    return losses.sum() / counts.sum().clamp(min=1)


def with_aux_loss(loss: Tensor, output: Output) -> Tensor:
    return loss if output.aux_loss is None else loss + output.aux_loss


class Supervised(Objective):
    """Cross-entropy, or squared error in a regression."""

    replayable = True

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        assert batch.y is not None
        output = self.model(batch, batch.rows)
        yield MAIN, with_aux_loss(supervised_loss(self.task, output.logits, batch.y), output)
