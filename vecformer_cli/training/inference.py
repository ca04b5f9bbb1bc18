"""Runs a model over a subset without training it."""

from collections.abc import Callable

import torch
from torch import Tensor

from vecformer_cli.core import Batch, Predictions, Task, VecformerError
from vecformer_cli.datasets.base import Subset
from vecformer_cli.models.smoothing import mean_average_distance
from vecformer_cli.training.batches import BatchSource
from vecformer_cli.training.machine import Machine


class NotFiniteError(VecformerError):
    """A loss, a weight or a prediction is NaN or infinite."""


@torch.no_grad()
def predict(source: BatchSource, subset: Subset, task: Task, machine: Machine) -> Predictions:
    source.model.eval()
    logits, labels, groups = [], [], []
    for batch in source.batches(subset, training=False):
        assert batch.y is not None
        with machine.forward_pass():
            logits.append(source.model(batch, batch.rows).logits.float().cpu())
        labels.append(batch.y.cpu())
        if batch.group is not None:
            groups.append(batch.group.cpu())
    predictions = Predictions(
        task, torch.cat(logits), torch.cat(labels), torch.cat(groups) if groups else None
    )
    if not predictions.logits.isfinite().all():
        raise NotFiniteError("The predictions are NaN or infinite. Check the data for extreme values.")
    return predictions


@torch.no_grad()
def collect(source: BatchSource, subset: Subset, machine: Machine, read: Callable[[Batch], Tensor]) -> Tensor:
    """What `read` makes of each batch, joined on the CPU."""
    source.model.eval()
    with machine.forward_pass():
        return torch.cat([read(batch).cpu() for batch in source.batches(subset, training=False)])


@torch.no_grad()
def smoothing_by_layer(source: BatchSource, subset: Subset, machine: Machine) -> list[float]:
    """Each layer's mean average distance, averaged over the graphs that hold the subset."""
    if not len(subset.rows) or source.keeps_graph_on_cpu:  # its batches lack most nodes' layers
        return []
    source.model.eval()
    with machine.forward_pass():
        per_batch = [
            [mean_average_distance(h, batch) for h in source.model.layer_outputs(batch)]
            for batch in source.batches(subset, training=False)
        ]
    per_layer = map(torch.cat, zip(*per_batch, strict=True))
    return [float(distances.mean()) for distances in per_layer if len(distances)]
