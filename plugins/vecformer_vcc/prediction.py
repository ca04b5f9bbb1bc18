"""vcc predict: ranks the genes under perturbations that need not have been in the screen."""

from collections.abc import Iterable
from copy import copy
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from vecformer_cli.plugin import (
    PathLike,
    Run,
    Subset,
    VecformerError,
    did_you_mean,
    load,
    plugin_log,
    some_of,
)
from vecformer_vcc.cells import as_perturbation
from vecformer_vcc.features import GeneFeatures
from vecformer_vcc.gene_graph import finder_of
from vecformer_vcc.genes import GeneFinder
from vecformer_vcc.guides import TargetFinder
from vecformer_vcc.rankings import report_if_alike

log = plugin_log(__name__)

PROBES = 4  # other targets, with which a lone one is compared


def predict(
    run: PathLike,
    targets: str | Iterable[str],
    *,
    dataset: PathLike | None = None,
    allow_unmeasured: bool = False,
    gpu: int | None = None,
) -> pd.DataFrame:
    """One row per target and gene, likeliest first: target, feature, rank, probability, trained_on.

    `A+B` is a pair. `dataset` is the run's gene graph, if it has moved.
    """
    given = targets.split(",") if isinstance(targets, str) else map(str, targets)
    if not (names := list(dict.fromkeys(name.strip() for name in given if name.strip()))):
        raise VecformerError("--targets is empty. Name genes with commas between, and a pair as A+B.")
    setup, saved = load(run, gpu=gpu).set_up(dataset=dataset), Run.open(Path(run))
    if not isinstance(features := setup.data.dataset.fitted_features, GeneFeatures):
        raise VecformerError(
            f"The run {run} was not trained on a gene graph. Start with: vecformer vcc build-graph"
        )
    genes, finder = features.genes, finder_of(features.genes)
    labels = [as_perturbation(name, finder) for name in names]
    by_target = TargetFinder(genes.var, genes.obs_names)
    _check_targets(labels, by_target, list(genes.obs_names), allow_unmeasured)
    screened = {name: by_target.target_key(name) for name in genes.obs_names}
    used = {
        screened[genes.obs_names[row]]
        for part in ("train", "valid")
        for row in setup.data.split[part].tolist()
    }
    keys = np.array(list(map(by_target.target_key, labels)), object)
    trained_on = np.array([key in used for key in keys])
    rows = torch.cat([saved.split()[part] for part in ("train", "valid")])  # `dataset` may lack some of them
    trained_on |= np.isin(pd.util.hash_array(keys).view(np.int64), saved.identity().names[rows].numpy())
    if trained_on.any():
        log.warning(
            "The run was trained or selected on %s, so that is no test of it. Held out: %s.",
            some_of(compress(names, trained_on)),
            some_of((name for name, key in screened.items() if key not in used), 10),
        )
    if verdict := saved.result().verdict:
        log.info("%s", verdict)

    def logits_under(is_target: np.ndarray) -> torch.Tensor:
        graph = copy(setup.data.subsets["train"].graph)
        graph.is_target, graph.y = torch.from_numpy(is_target), torch.full(is_target.shape, torch.nan)
        logits = setup.estimator.predict(Subset(graph, torch.arange(len(is_target))))
        return setup.calibration.apply(logits).view(is_target.shape)

    logits = logits_under(is_target := finder.mark_targets(labels))
    if len(distinct := np.unique(keys, return_index=True)[1]) > 1:
        report_if_alike(logits.numpy()[distinct], is_target[distinct])
    else:
        others = genes.var_names[:: -(-genes.n_vars // PROBES)]
        probes = np.vstack([is_target[:1], finder.mark_targets(others)])
        report_if_alike(logits_under(probes).numpy(), probes)
    ranked, order = logits.double().sort(dim=1, descending=True, stable=True)
    return pd.DataFrame(
        {
            "target": np.repeat(np.array(names, object), genes.n_vars),
            "feature": genes.var_names[order.flatten().numpy()],
            "rank": np.tile(np.arange(1, genes.n_vars + 1), len(names)),
            "probability": ranked.sigmoid().flatten().numpy(),
            "trained_on": trained_on.repeat(genes.n_vars),
        }
    )


def _check_targets(names: list[str], finder: GeneFinder, screened: list[str], allow_unmeasured: bool) -> None:
    """A name that the screen knows in no way is likelier a slip than a gene."""
    # Outside the screen's own labels, an unknown word is not taken for a guide's name.
    parts = (
        finder.target_names(name) if name in screened else GeneFinder.target_names(finder, name)
        for name in names
    )
    unmeasured = [part for own in parts for part in own if not finder.find(part)]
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
