"""A gene graph's file as a dataset. Its rows are perturbations, each with one label per gene."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from vecformer_cli.plugin import (
    Dataset,
    Graph,
    Opener,
    Options,
    Task,
    VecformerError,
    plugin_log,
    random_split,
    reading,
)

log = plugin_log(__name__)

FEWEST_PERTURBATIONS = 3
FEWEST_WITHOUT_FOLDS, FOLDS = 100, 5
TRAIN, VALID = 80 / 150, 20 / 150  # the paper's


class GeneGraphOptions(Options):
    features: Literal["full", "paper"] = "full"


class GeneGraphOpener(Opener):
    """The file that `vcc build-graph` writes."""

    options_class = GeneGraphOptions
    predict_command = "vecformer vcc predict"
    models = ("mlp", "gcn", "gat", "vecformer-gcn", "vecformer")
    # Appendix C's, which states no patience. With a few validation perturbations, a longer one selects luck.
    settings: ClassVar[Mapping[str, Any]] = {
        "layers": 2,
        "self_weight": False,
        "loss_share": 1,
        "hidden": 128,
        "dropout": 0.2,
        "epochs": 300,
        "patience": 30,
        "calibration": "none",
    }

    @staticmethod
    def claims(path: Path) -> bool:
        return path.suffix.lower() == ".h5ad"

    def load(self, seed: int) -> Dataset:
        # Not at the top: every opener is imported to ask whether it claims a path.
        from vecformer_vcc.features import GeneFeatures
        from vecformer_vcc.gene_graph import FIX, GRAPH, calls, finder_of, read_gene_graph
        from vecformer_vcc.guides import TargetFinder
        from vecformer_vcc.metrics import log_likelihood, per_group
        from vecformer_vcc.rules import RULES
        from vecformer_vcc.set_scores import SCORES

        genes, paper = read_gene_graph(Path(self.name)), self.options.features == "paper"
        with reading(self.name, FIX):
            finder = finder_of(genes)
            is_target = finder.mark_targets(genes.obs_names)
            # Two guides against one gene must not fall on two sides of a split.
            keys = np.array(list(map(finder.target_key, genes.obs_names)), object)
            features = GeneFeatures(genes, is_target, paper=paper)
            edges = sp.coo_array(genes.varp[GRAPH])
            graph = Graph(
                x=torch.tensor(genes.varm["pca"], dtype=torch.float32),
                edge_index=torch.from_numpy(np.stack([edges.row, edges.col])).long(),
                y=torch.from_numpy(calls(genes)).float(),
                is_target=torch.from_numpy(is_target),
                origin=torch.from_numpy(pd.factorize(keys)[0]),
                key=torch.from_numpy(pd.util.hash_array(keys).view(np.int64)).repeat(2, 1).T,
                factors=None if paper else torch.tensor(genes.varm["correlation_factors"]).float(),
            )
        origin = graph.origin
        if not isinstance(finder, TargetFinder):
            targets = pd.Series(map(TargetFinder(genes.var, genes.obs_names).target_key, genes.obs_names))
            if FEWEST_PERTURBATIONS <= targets.nunique() < len(origin.unique()):
                origin = torch.from_numpy(pd.factorize(targets)[0])
                log.warning(
                    "In %s, which an earlier version made, only the random split keeps the guides against "
                    "one gene together. For folds, make it anew with: vecformer vcc build-graph",
                    self.name,
                )
        count = len(origin.unique())
        if count < FEWEST_PERTURBATIONS:
            raise VecformerError(
                f"{self.name} has {count} different perturbations, and training, validation and test need "
                "one each. Give a larger screen."
            )
        valid = max(1, round(VALID * count))
        train = min(round(TRAIN * count), count - valid - 1)
        scorers = {name: partial(per_group, score, is_target=is_target) for name, score in SCORES.items()}
        return Dataset(
            Task("multilabel", ("differentially expressed",)),
            graph,
            {"random": random_split(graph.y, seed, (train + 0.5) / count, valid / count, origin)},
            metrics=tuple(SCORES),
            scorers={**scorers, "log_likelihood": log_likelihood},
            feature_names={"node": features.names},
            batch_source="perturbations",
            fitted_features=features,
            rules=RULES,
            folds=min(FOLDS, count) if count < FEWEST_WITHOUT_FOLDS else 0,
        )
