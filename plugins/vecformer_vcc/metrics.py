"""The set scores as metrics: each is taken per group, and averaged. A group is a perturbation."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch.nn.functional as F

from vecformer_cli.plugin import Metric, Predictions
from vecformer_vcc import set_scores
from vecformer_vcc.set_scores import Guess, Score, mean_defined


def _guesses(predictions: Predictions, is_target: np.ndarray | None) -> Iterator[Guess]:
    logits, y = (values[:, 0].numpy() for values in predictions.by_column())
    group = np.zeros(len(y), int) if predictions.group is None else predictions.group.numpy()
    order = group.argsort(kind="stable")
    groups, starts = np.unique(group[order], return_index=True)
    for number, rows in zip(groups, np.split(order, starts[1:]), strict=True):
        marks = np.zeros(len(rows), bool) if is_target is None else is_target[number]
        yield Guess(y[rows] == 1, logits[rows], logits[rows] > 0, marks)


def per_group(score: Score, predictions: Predictions, is_target: np.ndarray | None = None) -> float | None:
    """`is_target` is perturbations × genes."""
    return mean_defined(map(score, _guesses(predictions, is_target)))


def log_likelihood(predictions: Predictions) -> float:
    return -float(F.binary_cross_entropy_with_logits(predictions.logits, predictions.y))


DES, DES_AT_THRESHOLD = (
    Metric(partial(per_group, score), ("binary", "multilabel"))
    for score in (set_scores.des, set_scores.des_at_threshold)
)
