"""The simple rules that every model is scored beside. What they know is in the genes' fitted features."""

import torch
from torch import Tensor

from vecformer_cli.plugin import Context, Estimator, Subset, VecformerError
from vecformer_vcc.history import rule_logits


class Rule(Estimator):
    """Unless a subclass names another, the rule in which all genes tie."""

    name, kinds = "random", ("multilabel",)

    def fit(self, train: Subset, valid: Subset, context: Context) -> None:
        if "is_target" not in train.graph:
            raise VecformerError("This rule is for gene graphs. Start with: vecformer vcc build-graph")

    def predict(self, subset: Subset) -> Tensor:
        is_target = subset.graph.is_target[subset.rows].numpy()
        return torch.tensor(rule_logits(self.name, subset.graph.history, is_target)).reshape(-1, 1)


class Expression(Rule):
    """Genes in the order of their expression. It calls none."""

    name = "expression"


class Frequency(Rule):
    """Genes in the order of how often training called them."""

    name = "frequency"


class TargetThenFrequency(Rule):
    """The target, and then the genes by how often training called them."""

    name = "target-then-frequency"


class TargetThenEvidence(Rule):
    """The target, and then the genes by the strength of their tests in training."""

    name = "target-then-evidence"


RULES = {rule.name: rule for rule in (Rule, Expression, Frequency, TargetThenFrequency, TargetThenEvidence)}
