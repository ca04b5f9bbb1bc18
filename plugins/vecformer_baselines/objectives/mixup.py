"""Mixup (Zhang et al., 2018, arXiv:1710.09412): train on blends of two rows and of their labels.

    λ ~ Beta(α, α),   loss = λ ℓ(blend, y_i) + (1 − λ) ℓ(blend, y_j)

Departure: two neighbourhoods or graphs cannot be blended, so it blends the vectors that the classifier reads
(manifold mixup; Verma et al., 2019). The classifier is linear, so that is to blend its logits.
"""

from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from vecformer_cli.plugin import MAIN, Batch, Objective, Options, supervised_loss, with_aux_loss


class MixupOptions(Options):
    alpha: float = Field(0.5, gt=0)
    ranges: ClassVar = {"alpha": (0.1, 4.0)}


class Mixup(Objective):
    """Train on blends of pairs of rows."""

    options_class = MixupOptions

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        assert batch.y is not None
        output, y = self.model(batch, batch.rows), batch.y
        share = float(torch.distributions.Beta(self.options.alpha, self.options.alpha).sample())
        partners = torch.randperm(len(y), device=y.device)
        blend = share * output.logits + (1 - share) * output.logits.index_select(0, partners)
        own, theirs = (supervised_loss(self.task, blend, labels) for labels in (y, y[partners]))
        yield MAIN, with_aux_loss(share * own + (1 - share) * theirs, output)
