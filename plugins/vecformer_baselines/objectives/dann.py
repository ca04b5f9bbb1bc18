"""DANN (Ganin et al., 2016, arXiv:1505.07818): hide from a discriminator which environment a row is from.

The discriminator takes a step down its loss, and the model one up it, which is what gradient reversal does.
Departure: no target domain is seen, so it tells the training environments apart.
"""

from collections.abc import Iterator
from typing import ClassVar

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.objectives.environments import AcrossEnvironments
from vecformer_cli.plugin import MAIN, Batch, Linear, Model, Options, Task, VecformerError, Widths

DISCRIMINATOR, ITS_WIDTH = "discriminator", 64


class DANNOptions(Options):
    penalty: float = Field(0.1, ge=0)  # λ
    ranges: ClassVar = {"penalty": (0.01, 10.0)}


class DANN(AcrossEnvironments):
    """Domain-adversarial training."""

    options_class = DANNOptions

    def __init__(
        self, model: Model, features: Widths, task: Task, options: DANNOptions, environments: int
    ) -> None:
        super().__init__(model, features, task, options, environments)
        if not model.width:
            raise VecformerError("dann needs a model with a `width`. Choose another model or objective.")
        self.discriminator = nn.Sequential(
            Linear(model.width, ITS_WIDTH), nn.ReLU(), Linear(ITS_WIDTH, environments)
        )

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return {MAIN: list(self.model.parameters()), DISCRIMINATOR: list(self.discriminator.parameters())}

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        output = self.model(batch, batch.rows)
        yield DISCRIMINATOR, self._confusion(output.hidden.detach(), batch)
        yield MAIN, self.penalised(output, batch, -self._confusion(output.hidden, batch))

    def _confusion(self, hidden: Tensor, batch: Batch) -> Tensor:
        assert batch.environment is not None
        return F.cross_entropy(self.discriminator(hidden).float(), batch.environment)
