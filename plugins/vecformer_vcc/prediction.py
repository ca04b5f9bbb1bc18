"""vcc predict: ranks the genes under perturbations that need not have been in the screen."""

from collections.abc import Iterable
from copy import copy

import numpy as np
import pandas as pd
import torch

from vecformer_cli.core import VecformerError, did_you_mean, plugin_log, some_of
from vecformer_cli.datasets.base import Subset
from vecformer_cli.experiments import reopen
from vecformer_cli.files import PathLike
from vecformer_vcc.cells import as_perturbation
from vecformer_vcc.features import GeneFeatures
from vecformer_vcc.genes import GeneFinder

log = plugin_log(__name__)


def predict(
    run: PathLike,
    targets: str | Iterable[str],
    *,
    dataset: PathLike | None = None,
    allow_unmeasured: bool = False,
    gpu: int | None = None,
) -> pd.DataFrame:
    """One row per target and gene, likeliest first: target, feature, rank, probability. `A+B` is a pair.

    `dataset` is the run's gene graph, if it has moved.
    """
    given = targets.split(",") if isinstance(targets, str) else map(str, targets)
    if not (names := list(dict.fromkeys(name.strip() for name in given if name.strip()))):
        raise VecformerError("--targets is empty. Name genes with commas between, and a pair as A+B.")
    saved, job = reopen(run, dataset=dataset, gpu=gpu)
    if not isinstance(features := job.dataset.fitted_features, GeneFeatures):
        raise VecformerError(
            f"The run {run} was not trained on a gene graph. Start with: vecformer vcc build-graph"
        )
    genes, finder = features.genes, GeneFinder(features.genes.var)
    labels = [as_perturbation(name, finder) for name in names]
    _check_targets(labels, finder, list(genes.obs_names), allow_unmeasured)
    used = {
        finder.target_key(genes.obs_names[row])
        for part in ("train", "valid")
        for row in job.split[part].tolist()
    }
    if seen := [label for label in labels if finder.target_key(label) in used]:
        log.warning("The run was trained or selected on %s, so that is no test of it.", some_of(seen))
    if verdict := saved.result().verdict:
        log.info("%s", verdict)

    graph = copy(job.subsets["train"].graph)
    graph.is_target = torch.from_numpy(finder.mark_targets(labels))
    graph.y = torch.full(graph.is_target.shape, torch.nan)
    logits = job.predict(Subset(graph, torch.arange(len(names)))).logits.view(len(names), -1)
    ranked, order = logits.double().sort(dim=1, descending=True, stable=True)
    return pd.DataFrame(
        {
            "target": np.repeat(np.array(names, object), genes.n_vars),
            "feature": genes.var_names[order.flatten().numpy()],
            "rank": np.tile(np.arange(1, genes.n_vars + 1), len(names)),
            "probability": ranked.sigmoid().flatten().numpy(),
        }
    )


def _check_targets(names: list[str], finder: GeneFinder, screened: list[str], allow_unmeasured: bool) -> None:
    """A name that the screen knows in no way is likelier a slip than a gene."""
    unmeasured = [part for name in names for part in finder.target_names(name) if not finder.find(part)]
    known = {part.casefold() for label in screened for part in finder.target_names(label)}
    for name in unmeasured:
        if name.casefold() not in known and not allow_unmeasured:
            raise VecformerError(
                f"'{name}' is neither a measured gene nor a target of the screen."
                f"{did_you_mean(name, [*finder.symbols, *screened])} If it is right, add --allow-unmeasured."
            )
    if unmeasured:
        log.warning(
            "Not measured, so that only the genes' usual response is predicted: %s.",
            some_of(dict.fromkeys(unmeasured)),
        )
