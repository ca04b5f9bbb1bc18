"""The node features of a gene under a perturbation.

The paper's are the gene's principal components plus the target's, so nothing marks the target. The default
appends the columns below. Those in PER_PERTURBATION are zero here, and are filled in batch by batch.
"""

from copy import copy
from typing import Any

import anndata
import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit, logit
from torch import Tensor

from vecformer_cli.plugin import FittedFeatures, Graph, Split, plugin_log
from vecformer_vcc.gene_graph import calls
from vecformer_vcc.history import History, history_of, strength

log = plugin_log(__name__)

FROM_CONTROLS = ("control_mean", "control_detected")
FROM_TRAINING = History._fields
PER_PERTURBATION = ("is_target", "target_correlation", "target_correlation_size")
# At full size the many components drown the few appended columns. Chosen on validation perturbations.
COMPONENT_SCALE = 0.1


class GeneFeatures(FittedFeatures):
    uses_labels = True  # with the paper's features, only for the rules

    def __init__(self, genes: anndata.AnnData, is_target: np.ndarray, *, paper: bool) -> None:
        self.genes, self.is_target, self.paper = genes, is_target, paper
        self._pca_sum = genes.varm["pca"].sum(1, dtype=np.float64)
        self._expression = genes.var["control_mean"].to_numpy()
        added = () if paper else (*FROM_CONTROLS, *FROM_TRAINING, *PER_PERTURBATION)
        self.names = [*(f"pc{number + 1}" for number in range(genes.varm["pca"].shape[1])), *added]

    def fit(self, split: Split) -> dict[str, Any]:
        rows = split["train"].numpy()
        called, z = calls(self.genes)[rows], strength(self.genes.layers["p_value"][rows])
        history = history_of(called, z, self.is_target[rows], self._expression)
        # The prior's logits are the evidence, shifted so that they expect as many calls as there were.
        rate = history.frequency.mean()
        intercept = brentq(lambda at: expit(at + history.evidence).mean() - rate, -99, 99)
        columns = history._asdict() | {"prior": intercept + history.evidence, "pca_sum": self._pca_sum}
        lists = {name: values.tolist() for name, values in columns.items()}
        return {"genes": self.genes.var_names.tolist(), **lists}

    def _by_gene(self, fitted: dict[str, Any], name: str) -> np.ndarray:
        """A gene that training lacked gets the median."""
        places = self.genes.var_names.get_indexer(fitted["genes"])
        values = np.full(self.genes.n_vars, np.median(fitted[name]))
        values[places[places >= 0]] = np.asarray(fitted[name])[places >= 0]
        return values

    def apply(self, graph: Graph, fitted: dict[str, Any]) -> Graph:
        if not np.allclose(self._by_gene(fitted, "pca_sum"), self._pca_sum, atol=0.01 * self._pca_sum.std()):
            log.warning("These principal components are not the run's, so what it learned of them is lost.")
        full, prior = copy(graph), self._by_gene(fitted, "prior")
        frequency = logit(self._by_gene(fitted, "frequency"))
        level = self._expression - self._expression.max()
        full.history = {"frequency": frequency, "evidence": prior, "expression": level}  # the rules' logits
        if self.paper:
            return full
        columns = [self.genes.var[name].to_numpy() for name in FROM_CONTROLS]
        columns += [self._by_gene(fitted, name) for name in FROM_TRAINING]
        columns += [np.zeros(self.genes.n_vars)] * len(PER_PERTURBATION)
        full.x = torch.cat([graph.x, torch.from_numpy(np.stack(columns, 1)).float()], 1)
        full.prior = torch.from_numpy(prior)
        return full


def under_perturbations(x: Tensor, is_target: Tensor, factors: Tensor | None) -> Tensor:
    """Perturbations × genes × features, from the genes' encoded features. No `factors` means the paper's."""
    targets = is_target.to(x.dtype)
    if factors is None:
        return x + (targets @ x)[:, None]
    components = x.shape[1] - len(FROM_CONTROLS + FROM_TRAINING + PER_PERTURBATION)
    features = x.repeat(len(targets), 1, 1)
    features[..., :components] += (targets @ x[:, :components])[:, None]
    features[..., :components] *= COMPONENT_SCALE
    correlation = (targets @ factors) @ factors.T * (1 - targets)
    correlation /= correlation.abs().amax(1, keepdim=True).clamp(min=1e-6)
    features[..., -len(PER_PERTURBATION) :] = torch.stack([targets, correlation, correlation.abs()], -1)
    return features
