"""`finetune --from RUN`: what a new run takes over from a pretrained one, and what it may change.

The last stage's weights are never taken over: they have seen labels that a new split may test on.
"""

from pathlib import Path

import torch

from vecformer_cli.core import VecformerError, shell_word
from vecformer_cli.datasets.base import Dataset, Split
from vecformer_cli.datasets.identity import match
from vecformer_cli.datasets.splits import ALL
from vecformer_cli.estimators import architecture
from vecformer_cli.estimators.network import Network
from vecformer_cli.runs.folder import Run
from vecformer_cli.runs.setup import Setup, encode, for_dataset, load_dataset, resolve, sparing_no_label
from vecformer_cli.settings.layers import Layer, by_name
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import Settings

_SETTLED = (
    *("run.model", "run.encoder", "run.readout", "run.params", "run.grow", "features."),
    *(
        "readout.codebooks",
        "readout.quantisation",
        "readout.structure_codes",
        "readout.only_codebook",
        "dataset.categorical",
    ),
)


def set_up_from(run: Run, request: Request, data_dir: Path | None) -> Setup:
    if not run.pretraining_stages:
        raise VecformerError(f"The run {run.path} has no pretraining to start from. Leave out --from.")
    run.require(*run.pretraining_stages)
    given, was_whole = by_name(request.layers), run.manifest.settings["batches"].get("batching") == "whole"
    wants_batches = was_whole and ("batch_size" in given or request.processes > 1)
    stored = run.stored_settings()
    if stored.values["run.split"] == ALL:  # there may be more labels by now
        for key in ("run.split", "finetune.monitor", "finetune.epochs"):
            stored.values.pop(key, None)
    settings = resolve([stored, Layer({"batching": "auto"} if wants_batches else {}), *request.layers])
    dataset = load_dataset(settings, data_dir)
    settings = sparing_no_label(for_dataset(settings, dataset), dataset)
    split = (
        None
        if "split" in given or settings.run.split == ALL
        else _split(run, settings, dataset, is_named="dataset" in given)
    )
    setup = Setup.of(settings, encode(settings, dataset, split, run.encoding()), request)
    _take_weights(run, setup)
    _require_no_leak(run, setup)
    return setup


def _split(run: Run, settings: Settings, dataset: Dataset, *, is_named: bool) -> Split | None:
    """The pretrained run's, unless another seed or other data draws another."""
    if not dataset.splits:
        return None
    before, name = run.manifest.settings["run"], settings.run.split
    is_same_seed = settings.run.data_seed == (
        before["seed"] if before["split_seed"] is None else before["split_seed"]
    )
    if is_same_seed and not (
        is_named or any(key.startswith("dataset.") for key in settings.changes_from(run.manifest.settings))
    ):
        run.require_same_data(dataset)
    is_from_a_file = name is not None and Path(name).is_absolute()
    if is_from_a_file and len(dataset.graph.y) != run.manifest.data.rows:
        raise VecformerError(f"The split file of {run.path} is for another graph. Give a --split.")
    is_unchanged = is_same_seed and dataset.fingerprint() == run.manifest.data.fingerprint
    return run.split() if is_from_a_file or (is_unchanged and before["split"] != ALL) else None


def _take_weights(run: Run, setup: Setup) -> None:
    settings, network = setup.settings, setup.estimator
    changes = settings.changes_from(run.manifest.settings)
    if settings["features"].label_input and setup.data.encoding.label_columns:  # any share suits the weights
        changes.pop("features.label_input", None)
    for key in ("features.position_dropout", "features.unstable"):  # stage 1 heeds neither
        changes.pop(key, None)
    stages = [name for name in run.pretraining_stages if name in settings.sections]
    settled = (*_SETTLED, *(f"{section}." for name in stages for section in (name, settings[name].objective)))
    conflicts = [change for key, change in changes.items() if key.startswith(settled)]
    if not conflicts and isinstance(network, Network) and (misfits := network.take_stages(run.path, stages)):
        conflicts = [
            change for key, change in changes.items() if key.startswith(("encoder.", "readout.", "model."))
        ] or misfits
    if conflicts:
        raise VecformerError(
            f"These settings do not fit the pretraining in {run.path}: {'; '.join(conflicts)}. "
            "Leave them out, or pretrain again with them."
        )


def _require_no_leak(run: Run, setup: Setup) -> None:
    settings, data, dataset = setup.settings, setup.data, setup.data.dataset
    used_labels = (dataset.fitted_features and dataset.fitted_features.uses_labels) or any(
        architecture.objective_of(settings[name]).uses_labels for name in run.pretraining_stages
    )
    if not (used_labels or dataset.periods):
        return
    before, earlier = run.split(), run.identity()
    rows = match(earlier, data.identity, data.whole.edge_index, before["train"]).rows
    later = rows[~dataset.periods["train"] & (rows >= 0)] if dataset.periods else rows[:0]
    if seen := len(later) if earlier.is_seen is None else int(earlier.is_seen[later].sum()):
        raise VecformerError(
            f"The pretraining in {run.path} saw {seen:,} nodes from after the training period. "
            f"Pretrain again with the same --label and --split {shell_word(settings.run.split)}."
        )
    is_same_split = all(torch.equal(own, before[part]) for part, own in data.split.items() if part in before)
    if used_labels and not (is_same_split and torch.equal(rows, torch.arange(run.manifest.data.rows))):
        raise VecformerError(
            f"The pretraining in {run.path} used labels, which would leak into another split. "
            "Keep its --seed, --split and --dataset, or pretrain again."
        )
