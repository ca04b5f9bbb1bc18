"""What a trained model's global attention does on held-out nodes, in a form small enough to keep."""

import torch
from torch import Tensor

from vecformer_cli.datasets.base import Subset
from vecformer_cli.datasets.shifts import SHIFTED
from vecformer_cli.experiments.job import Job
from vecformer_cli.training.loop import reseed
from vecformer_cli.training.result import Attention

NODES, COMPONENTS = 500, 30


def spread(weights: Tensor) -> float:
    """The standard deviation of a row's weights over their mean: 0 if it attends to all keys alike.

    The deviation alone shrinks with the number of keys, so it cannot compare tokens with nodes.
    """
    return float((weights.std(-1, correction=0) / weights.mean(-1)).mean())


@torch.no_grad()
def describe_attention(job: Job) -> Attention | None:
    """Of a sample of the nodes in `test` and in `ood`. The points are those of the last."""
    if not (job.model.attends and job.task.has_classes and job.plan.batching):
        return None
    job.model.eval()
    reseed(job.plan.run.seed, "attention")
    spreads = {}
    for name in ("test", SHIFTED):
        if name in job.subsets and len(job.subsets[name].rows):
            (weights, classes), split = _sample(job, job.subsets[name]), name
            spreads[name] = spread(weights)
    if not spreads:
        return None
    rows = weights.flatten(1)
    left, singular, _ = torch.pca_lowrank(rows, min(COMPONENTS, *rows.shape))
    return Attention(weights.shape[2], spreads, split, (left * singular).tolist(), classes.tolist())


def _sample(job: Job, subset: Subset) -> tuple[Tensor, Tensor]:
    some = Subset(subset.graph, subset.rows[torch.randperm(len(subset.rows))[:NODES]])
    batch = next(iter(job.source.batches(some, training=False)))
    assert batch.rows is not None and batch.y is not None
    with job.machine.forward_pass():
        weights = job.model.attention_weights(batch, batch.rows)
    return weights.float().cpu(), batch.y[: len(weights)].cpu()
