"""vcc predict: ranks the genes under perturbations that need not have been in the screen."""

from collections.abc import Iterable
from copy import copy
from itertools import compress

import numpy as np
import pandas as pd
import torch

from vecformer_cli.plugin import PathLike, Subset, VecformerError, load, plugin_log, some_of
from vecformer_vcc.cells import as_perturbation
from vecformer_vcc.features import GeneFeatures
from vecformer_vcc.gene_graph import finder_of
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

    `run` is a folder, or what `finetune` returned. `A+B` is a pair.
    `dataset` is the run's gene graph, if it has moved.
    """
    given = targets.split(",") if isinstance(targets, str) else map(str, targets)
    if not (names := list(dict.fromkeys(name.strip() for name in given if name.strip()))):
        raise VecformerError("--targets is empty. Name genes with commas between, and a pair as A+B.")
    predictor = load(run, gpu=gpu)
    setup, saved = predictor.set_up(dataset=dataset), predictor.trained.run
    if not isinstance(features := setup.data.dataset.fitted_features, GeneFeatures):
        raise VecformerError(
            f"The run {saved.path} was not trained on a gene graph. Start with: vecformer vcc build-graph"
        )
    genes, finder = features.genes, finder_of(features.genes)
    labels = [as_perturbation(name, finder) for name in names]
    by_target = TargetFinder(genes.var, genes.obs_names)
    by_target.require_known(labels, allow_unmeasured)
    screened = {name: by_target.target_key(name) for name in genes.obs_names}
    used_rows = torch.cat([setup.data.split["train"], setup.data.split["valid"]]).numpy()
    used = {screened[name] for name in genes.obs_names[used_rows]}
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
