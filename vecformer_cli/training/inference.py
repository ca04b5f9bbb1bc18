"""Runs a model over a subset without training it."""

import torch

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.base import Subset
from vecformer_cli.training.batches import BatchSource
from vecformer_cli.training.machine import Machine
from vecformer_cli.training.metrics import Predictions


class NotFiniteError(VecformerError):
    """A loss, a weight or a prediction is NaN or infinite."""


@torch.no_grad()
def predict(source: BatchSource, subset: Subset, task: Task, machine: Machine) -> Predictions:
    source.model.eval()
    logits, labels, groups = [], [], []
    for batch in source.batches(subset, training=False):
        assert batch.y is not None
        with machine.autocast():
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
