"""What the objectives that compare environments share."""

import torch
from torch import Tensor

from vecformer_cli.plugin import Batch, Objective, Output, row_losses, supervised_loss, with_aux_loss


class AcrossEnvironments(Objective):
    needs_environments = True

    def penalised(self, output: Output, batch: Batch, penalty: Tensor) -> Tensor:
        """The loss on the labels + λ · penalty, and the model's own loss."""
        assert batch.y is not None
        loss = supervised_loss(self.task, output.logits, batch.y)
        return with_aux_loss(loss + self.options.penalty * penalty, output)

    def risks(self, logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each environment's mean loss, and equal weights for those that the batch has."""
        assert batch.y is not None and batch.environment is not None
        rows = torch.stack(row_losses(self.task, logits, batch.y), 1)
        losses, counts = rows.new_zeros(self.environments, 2).index_add(0, batch.environment, rows).unbind(1)
        return losses / counts.clamp(min=1), (counts > 0) / (counts > 0).sum().clamp(min=1)
