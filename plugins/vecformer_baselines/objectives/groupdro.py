"""Group DRO (Sagawa et al., 2020, arXiv:1911.08731): minimise the risk of the worst environment.

q_e ← q_e · exp(η R_e), normalised;   loss = Σ_e q_e R_e
"""

from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from vecformer_baselines.objectives.environments import AcrossEnvironments
from vecformer_cli.plugin import MAIN, Batch, Model, Options, Task, Widths, with_aux_loss


class GroupDROOptions(Options):
    group_lr: float = Field(0.1, ge=0)  # η
    ranges: ClassVar = {"group_lr": (0.001, 1.0)}


class GroupDRO(AcrossEnvironments):
    """Weigh most the environments with the highest loss."""

    options_class = GroupDROOptions
    log_q: Tensor

    def __init__(
        self, model: Model, features: Widths, task: Task, options: GroupDROOptions, environments: int
    ) -> None:
        super().__init__(model, features, task, options, environments)
        self.register_buffer("log_q", torch.zeros(environments))

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        output = self.model(batch, batch.rows)
        risks, _ = self.risks(output.logits, batch)
        self.log_q.copy_((self.log_q + self.options.group_lr * risks.detach()).log_softmax(0))
        yield MAIN, with_aux_loss((self.log_q.exp() * risks).sum(), output)
