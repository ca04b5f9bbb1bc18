"""IRMv1 (Arjovsky et al., 2019, arXiv:1907.02893): one classifier should be the best in every environment.

    mean_e [ R_e + λ (∂R_e(w · logits)/∂w at w = 1)² ]

Departure: λ holds from the first step. With a warm-up, early stopping could keep an epoch that never felt it.
"""

from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from vecformer_baselines.objectives.environments import AcrossEnvironments
from vecformer_cli.plugin import MAIN, Batch, Options, with_aux_loss


class IRMOptions(Options):
    penalty: float = Field(1, ge=0)  # λ
    ranges: ClassVar = {"penalty": (0.01, 100.0)}


class IRM(AcrossEnvironments):
    """Invariant risk minimisation."""

    options_class = IRMOptions

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        output = self.model(batch, batch.rows)
        w = torch.ones(self.environments, 1, device=output.logits.device, requires_grad=True)
        risks, shares = self.risks(w[batch.environment] * output.logits, batch)
        (slopes,) = torch.autograd.grad(risks.sum(), w, create_graph=True)
        penalty = (shares * slopes[:, 0].square()).sum()
        self.log(penalty=penalty)
        yield MAIN, with_aux_loss((shares * risks).sum() + self.options.penalty * penalty, output)
