"""Metrics, and the predictions that they score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from vecformer_cli import registry
from vecformer_cli.core import Kind, Task, VecformerError


class Predictions(NamedTuple):
    """On the CPU, one entry per row."""

    task: Task
    logits: Tensor
    y: Tensor
    group: Tensor | None = None  # for a metric that is taken per group


@dataclass(frozen=True)
class Metric:
    score: Callable[[Predictions], float | None]  # None where it is undefined on these rows
    kinds: tuple[Kind, ...] = get_args(Kind)
    higher_is_better: bool = True


def load_metric(name: str, task: Task) -> Metric:
    metric = registry.metrics.load(name, Metric)
    if task.kind not in metric.kinds:
        raise VecformerError(f"The metric '{name}' does not apply to a {task.kind} task. Choose another.")
    return metric


def _accuracy(predictions: Predictions) -> float:
    return float((predictions.logits.argmax(1) == predictions.y).double().mean())


# scikit-learn takes half a second to import, so it waits until a score needs it.


def _macro_f1(predictions: Predictions) -> float:
    from sklearn.metrics import f1_score

    return float(f1_score(predictions.y, predictions.logits.argmax(1), average="macro", zero_division=0))


def _roc_auc(predictions: Predictions) -> float | None:
    """The mean over the columns in which both outcomes occur."""
    from sklearn.metrics import roc_auc_score

    scores, y = predictions.logits, predictions.y
    if predictions.task.kind == "binary":  # the logits' difference, as probabilities saturate into ties
        scores, y = scores.diff(dim=1), y[:, None].float()
    areas = [
        roc_auc_score(truth[known], score[known])
        for truth, score, known in zip(y.T, scores.T, ~y.T.isnan(), strict=True)
        if len(truth[known].unique()) == 2
    ]
    return float(sum(areas) / len(areas)) if areas else None


def _rmse(predictions: Predictions) -> float:
    return float((predictions.logits - predictions.y).double().square().nanmean().sqrt())


ACCURACY = Metric(_accuracy, ("multiclass", "binary"))
MACRO_F1 = Metric(_macro_f1, ("multiclass", "binary"))
ROC_AUC = Metric(_roc_auc, ("binary", "multilabel"))
RMSE = Metric(_rmse, ("regression",), higher_is_better=False)


def per_class_scores(predictions: Predictions) -> dict[str, dict[str, float]]:
    from sklearn.metrics import precision_recall_fscore_support

    names = predictions.task.outputs
    columns = precision_recall_fscore_support(
        predictions.y, predictions.logits.argmax(1), labels=torch.arange(len(names)), zero_division=0
    )
    return {
        name: {
            "precision": float(precision),
            "recall": float(recall),
            "f1": float(f1),
            "support": int(support),
        }
        for name, precision, recall, f1, support in zip(names, *columns, strict=True)
    }
