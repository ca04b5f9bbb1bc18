"""What a trained model's global attention does on held-out nodes, in a form small enough to keep."""

import torch
from torch import Tensor

from vecformer_cli.datasets.base import Subset
from vecformer_cli.datasets.shifts import SHIFTED
from vecformer_cli.runs.results import Attention
from vecformer_cli.runs.setup import Setup
from vecformer_cli.training.loop import reseed

NODES, COMPONENTS = 500, 30


def spread(weights: Tensor) -> float:
    """The standard deviation of a row's weights over their mean: 0 if it attends to all keys alike.

    The deviation alone shrinks with the number of keys, so it cannot compare tokens with nodes.
    """
    return float((weights.std(-1, correction=0) / weights.mean(-1)).mean())


def describe_attention(setup: Setup) -> Attention | None:
    """Of a sample of the nodes in `test` and in `ood`. The points are those of the last."""
    reseed(setup.settings.run.seed, "attention")
    spreads = {}
    for name in ("test", SHIFTED) if setup.data.task.has_classes else ():
        if name in setup.data.subsets and len((subset := setup.data.subsets[name]).rows):
            some = torch.randperm(len(subset.rows))[:NODES]
            if (
                weights := setup.estimator.attention_weights(Subset(subset.graph, subset.rows[some]))
            ) is None:
                return None
            spreads[name], last = (
                spread(weights),
                (name, weights, setup.data.labels(name)[some[: len(weights)]]),
            )
    if not spreads:
        return None
    split, weights, classes = last
    left, singular, _ = torch.pca_lowrank(rows := weights.flatten(1), min(COMPONENTS, *rows.shape))
    return Attention(weights.shape[2], spreads, split, (left * singular).tolist(), classes.tolist())
