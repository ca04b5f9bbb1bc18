"""SR-GNN (Zhu et al., 2021, arXiv:2108.01099): correct for labelled nodes that are a biased sample.

    loss = mean_i β_i ℓ_i + λ CMD(hidden vectors of the labelled nodes, those of all nodes)

CMD is the distance between the first five central moments. The weights β match the two means, within bounds
and without changing any class's share. All nodes means those of the training graph, never of a held-out one.

Departures: β solves a ridge regression on the hidden vectors, where the paper's quadratic programme holds a
kernel for every pair of nodes. CMD needs bounded values, so it is taken after a tanh.
"""

from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from vecformer_cli.plugin import MAIN, Batch, Objective, Options, row_losses, take, with_aux_loss

MOMENTS, RIDGE = 5, 0.1


class SRGNNOptions(Options):
    penalty: float = Field(0.1, ge=0)  # λ
    least_weight: float = Field(0.2, gt=0, le=1)  # the most is its inverse
    ranges: ClassVar = {"penalty": (0.01, 10.0)}


def central_moments(rows: Tensor) -> Tensor:
    """The mean, then the central moments from the second on."""
    moments = [rows.mean(0)]
    power = centred = rows - moments[0]
    for _ in range(MOMENTS - 1):
        moments.append((power := power * centred).mean(0))
    return torch.stack(moments)


def matching_weights(sample: Tensor, population: Tensor, strata: Tensor, least: float) -> Tensor:
    centred = sample - sample.mean(0)
    covariance = centred.T @ centred / len(sample)
    ridge = (RIDGE * covariance.diagonal().mean() + 1e-8) * torch.eye(len(covariance), device=sample.device)
    weights = 1 + centred @ torch.linalg.solve(covariance + ridge, population.mean(0) - sample.mean(0))
    weights = weights.clamp(least, 1 / least)
    means = weights.new_zeros(int(strata.max()) + 1)
    means.scatter_reduce_(0, strata, weights, "mean", include_self=False)
    return weights / means[strata]


class SRGNN(Objective):
    """Make the labelled nodes resemble all nodes."""

    options_class = SRGNNOptions
    levels = frozenset({"node"})
    reads_other_nodes = True

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        assert batch.y is not None
        output = self.model(batch)
        losses, counts = row_losses(self.task, take(output.logits, batch.rows), batch.y)
        with torch.autocast(losses.device.type, enabled=False):
            everyone = output.hidden.float().tanh()
            labelled = take(everyone, batch.rows)
            strata = batch.y + 1 if self.task.has_classes else torch.zeros_like(counts, dtype=torch.long)
            beta = matching_weights(labelled.detach(), everyone.detach(), strata, self.options.least_weight)
            penalty = (central_moments(labelled) - central_moments(everyone)).norm(dim=1).sum()
        self.log(penalty=penalty)
        loss = (beta * losses).sum() / counts.sum().clamp(min=1)
        yield MAIN, with_aux_loss(loss + self.options.penalty * penalty, output)
