"""The simple answers that every model is scored beside."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from vecformer_cli.core import Options
from vecformer_cli.datasets.base import Rule, Subset
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.estimators.base import Context, Estimator

BASELINES = {"regression": "training mean", "multilabel": "constant answer"}


class Majority(Estimator):
    """One answer for every row: the commonest class, or the training mean."""

    levels = frozenset({"node", "graph"})

    def fit(self, train: Subset, valid: Subset, context: Context) -> None:
        y = train.graph.y[train.rows]
        if self.task.has_classes:
            self.state["logits"] = (y.bincount(minlength=len(self.task.outputs)) + 0.5).log()
        else:
            means = y.reshape(-1, len(self.task.outputs)).nanmean(0).nan_to_num()
            self.state["logits"] = means if self.task.kind == "regression" else means.logit(1e-6)

    def predict(self, subset: Subset) -> Tensor:
        per_row = subset.graph.y[0].numel() // (1 if self.task.has_classes else len(self.task.outputs))
        return self.state["logits"].expand(len(subset.rows) * per_row, -1)


def _by_function(rule: Rule, data: EncodedData, subset: Subset) -> Tensor:
    return rule(data.encoding.fitted, subset.rows)


def baselines_of(
    data: EncodedData, majority_class: int | None
) -> Iterator[tuple[str, Callable[[Subset], Tensor]]]:
    """How each predicts: the dataset's rules, or else the majority as it was in training."""
    task, arguments = data.task, (data.encoding.features, data.task, Options())
    for name, rule in data.dataset.rules.items():
        yield name, rule(*arguments).predict if isinstance(rule, type) else partial(_by_function, rule, data)
    if not data.dataset.rules:
        majority = Majority(*arguments)
        majority.state["logits"] = torch.tensor(
            [float(n == majority_class) for n in range(len(task.outputs))]
        )
        yield BASELINES.get(task.kind, "majority class"), majority.predict
