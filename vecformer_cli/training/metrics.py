"""Scores of predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import get_args

from torch import Tensor

from vecformer_cli import registry
from vecformer_cli.core import Kind, Predictions, Stage, VecformerError
from vecformer_cli.datasets.base import Dataset


@dataclass(frozen=True)
class Metric:
    score: Callable[[Predictions], float | None]  # None where it is undefined on these rows
    kinds: tuple[Kind, ...] = get_args(Kind)
    higher_is_better: bool = True


def load_metric(name: str, dataset: Dataset) -> Metric:
    if name in dataset.scorers and name not in registry.metrics.names():
        return Metric(dataset.scorers[name])
    metric, kind = registry.metrics.load(name, Metric), dataset.task.kind
    if kind not in metric.kinds:
        raise VecformerError(f"The metric '{name}' does not apply to a {kind} task. Choose another.")
    return replace(metric, score=dataset.scorers.get(name, metric.score))


def monitored(stage: Stage, dataset: Dataset) -> str | None:
    """The metric that picks its best epoch."""
    return {"none": None, "default": dataset.metric_names[0]}.get(stage.monitor, stage.monitor)


def _accuracy(predictions: Predictions) -> float:
    return float((predictions.logits.argmax(1) == predictions.y).double().mean())


def _by_class(predictions: Predictions) -> dict[str, Tensor]:
    """NaN where undefined. It is not left to scikit-learn, which takes half a second to import."""
    guess, y = predictions.logits.argmax(1), predictions.y
    right, guessed, support = (
        each.bincount(minlength=len(predictions.task.outputs)).double() for each in (y[guess == y], guess, y)
    )
    f1 = 2 * right / (guessed + support)
    return {"precision": right / guessed, "recall": right / support, "f1": f1, "support": support.long()}


def _macro_f1(predictions: Predictions) -> float:
    return float(_by_class(predictions)["f1"].nanmean())


def _roc_auc(predictions: Predictions) -> float | None:
    from sklearn.metrics import roc_auc_score

    return _mean_over_columns(roc_auc_score, predictions)


def _average_precision(predictions: Predictions) -> float | None:
    from sklearn.metrics import average_precision_score

    return _mean_over_columns(average_precision_score, predictions)


def _mean_over_columns(score: Callable[[Tensor, Tensor], float], predictions: Predictions) -> float | None:
    """Those in which both outcomes occur."""
    scores, y = predictions.by_column()
    values = [
        score(truth[known], guess[known])
        for truth, guess, known in zip(y.T, scores.T, ~y.T.isnan(), strict=True)
        if len(truth[known].unique()) == 2
    ]
    return min(float(sum(values) / len(values)), 1.0) if values else None  # rounding can take a sum past 1


def _rmse(predictions: Predictions) -> float:
    return float((predictions.logits - predictions.y).double().square().nanmean().sqrt())


def _r2(predictions: Predictions) -> float | None:
    y = predictions.y.double()
    unexplained = (predictions.logits - y).square().nanmean(0) / (y - y.nanmean(0)).square().nanmean(0)
    return float(1 - unexplained.mean()) if unexplained.isfinite().all() else None


ACCURACY = Metric(_accuracy, ("multiclass", "binary"))
MACRO_F1 = Metric(_macro_f1, ("multiclass", "binary"))
ROC_AUC = Metric(_roc_auc, ("binary", "multilabel"))
AVERAGE_PRECISION = Metric(_average_precision, ("binary", "multilabel"))
RMSE = Metric(_rmse, ("regression",), higher_is_better=False)
R2 = Metric(_r2, ("regression",))


def per_class_scores(predictions: Predictions) -> dict[str, dict[str, float]]:
    columns = {score: values.nan_to_num().tolist() for score, values in _by_class(predictions).items()}
    return {
        name: {score: values[number] for score, values in columns.items()}
        for number, name in enumerate(predictions.task.outputs)
    }
