"""What a run of format version 1 stored, in today's form. Its files stay as they are."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vecformer_cli.core import Task
from vecformer_cli.datasets.base import NO_TASK
from vecformer_cli.datasets.identity import Identity

# By section, what then had no setting, with the value that does as it did.
ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "run": {"split_seed": None, "positive": None},
    "features": {"structure": "none", "unstable": "keep"},
    "encoder": {"residual_dropout": True},
    "readout": {"structure_codes": False, "cosine_attention": False},
    "reconstruction": {"feature_target": "raw"},
    "finetune": {"self_training": False},
}
_NEW_DEFAULTS = (("run", "encoder"), ("readout", "codes"), ("readout", "tokens"))


def complete_settings(settings: dict[str, dict[str, Any]], task: Task) -> None:
    """Also, it took every number for a quantity, 999999 too."""
    for section, values in ADDED_SETTINGS.items():
        settings.setdefault(section, {}).update(values)
    dataset = settings.setdefault("dataset", {})
    if task.kind == "regression" and task != NO_TASK and dataset.get("unlabelled") is None:
        dataset["unlabelled"] = []


def as_it_was(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """For a study's further runs: what has a new default, with its value in these earlier settings."""
    layer = {
        f"{section}.{key}": value
        for section, values in ADDED_SETTINGS.items()
        if section != "run"
        for key, value in values.items()
    }
    return layer | {
        f"{section}.{key}": settings[section][key]
        for section, key in _NEW_DEFAULTS
        if settings.get(section, {}).get(key)
    }


def identity_of(split: Mapping[str, Tensor], rows: int) -> Identity:
    """It kept no more than a hash of each id."""
    return Identity(split["keys"][:, 1] if "keys" in split else torch.arange(rows))


def labels_by_row(known_labels: Tensor, split: Mapping[str, Tensor]) -> Tensor:
    """It sorted the training labels by a key of their rows, and used none whose key two rows shared."""
    rows, classes = split["train"].sort().values, known_labels[1]
    if "keys" not in split:
        return torch.stack([rows, classes])
    _, key, counts = split["keys"][:, 0].unique(return_inverse=True, return_counts=True)
    rows = rows[key[rows].argsort()]
    return torch.stack([rows, classes])[:, counts[key[rows]] == 1]
