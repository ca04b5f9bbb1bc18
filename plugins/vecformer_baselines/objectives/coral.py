"""Deep CORAL (Sun and Saenko, 2016, arXiv:1607.01719): give the environments' hidden vectors one covariance.

Departures: the paper aligns a source with an unlabelled target. Here no target is seen, so the penalty is the
mean over all pairs of training environments, and it also holds the difference of their means.
"""

from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from vecformer_baselines.objectives.environments import AcrossEnvironments
from vecformer_cli.plugin import MAIN, Batch, Options


class CORALOptions(Options):
    penalty: float = Field(1, ge=0)
    ranges: ClassVar = {"penalty": (0.01, 100.0)}


def mean_square_between(values: list[Tensor]) -> Tensor:
    """Over all pairs and entries. That is twice the variance, so the pairs need not be formed."""
    return 2 * torch.stack(values).var(0).mean()


class CORAL(AcrossEnvironments):
    """Align the means and covariances of the environments."""

    options_class = CORALOptions

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        assert batch.environment is not None
        output = self.model(batch, batch.rows)
        in_order = output.hidden.float().index_select(0, batch.environment.argsort(stable=True))
        parts = [part for part in in_order.split(batch.environment.bincount().tolist()) if len(part) > 1]
        penalty = output.logits.new_zeros(())
        if len(parts) > 1:
            means = [part.mean(0) for part in parts]
            covariances = [(h - m).T @ (h - m) / (len(h) - 1) for h, m in zip(parts, means, strict=True)]
            penalty = mean_square_between(means) + mean_square_between(covariances)
        self.log(penalty=penalty.float())
        yield MAIN, self.penalised(output, batch, penalty)
