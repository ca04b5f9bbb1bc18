"""The simple rules that every model is scored beside. What they know is in the genes' fitted features."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from vecformer_cli.plugin import Context, Estimator, Graph, Subset, VecformerError
from vecformer_vcc.history import frequency_rules, target_first


class _Rule(Estimator):
    kinds = ("multilabel",)

    @abstractmethod
    def logits(self, genes: Graph, is_target: np.ndarray) -> np.ndarray:
        """Perturbations × genes."""

    def fit(self, train: Subset, valid: Subset, context: Context) -> None:
        if "is_target" not in train.graph:
            raise VecformerError("This rule is for gene graphs. Start with: vecformer vcc build-graph")

    def predict(self, subset: Subset) -> Tensor:
        return torch.tensor(self.logits(subset.graph, subset.graph.is_target[subset.rows].numpy())).reshape(
            -1, 1
        )


class Random(_Rule):
    """All genes tie."""

    name = "random"

    def logits(self, genes: Graph, is_target: np.ndarray) -> np.ndarray:
        return frequency_rules(genes.history["frequency"], is_target)[self.name]


class Frequency(Random):
    """Genes in the order of how often training called them."""

    name = "frequency"


class TargetThenFrequency(Random):
    """The target, and then the genes by how often training called them."""

    name = "target-then-frequency"


class Expression(_Rule):
    """Genes in the order of their expression. It calls none."""

    def logits(self, genes: Graph, is_target: np.ndarray) -> np.ndarray:
        expression = genes.history["expression"]
        return np.broadcast_to(expression - expression.max(), is_target.shape)


class TargetThenEvidence(_Rule):
    """The target, and then the genes by the strength of their tests in training."""

    def logits(self, genes: Graph, is_target: np.ndarray) -> np.ndarray:
        return target_first(genes.history["prior"], is_target)


RULES = {
    "random": Random,
    "expression": Expression,
    "frequency": Frequency,
    "target-then-frequency": TargetThenFrequency,
    "target-then-evidence": TargetThenEvidence,
}
