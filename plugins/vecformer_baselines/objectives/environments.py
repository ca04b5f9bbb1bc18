"""What the objectives that compare environments share."""

import torch
from torch import Tensor

from vecformer_cli.plugin import Batch, Objective, row_losses


class AcrossEnvironments(Objective):
    needs_environments = True

    def totals(self, values: Tensor, batch: Batch) -> Tensor:
        """The sum of the rows' values in each environment."""
        assert batch.environment is not None
        return values.new_zeros(self.environments, *values.shape[1:]).index_add(0, batch.environment, values)

    def risks(self, logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each environment's mean loss, and equal weights for those that the batch has."""
        assert batch.y is not None
        losses, counts = self.totals(torch.stack(row_losses(self.task, logits, batch.y), 1), batch).unbind(1)
        return losses / counts.clamp(min=1), (counts > 0) / (counts > 0).sum().clamp(min=1)
