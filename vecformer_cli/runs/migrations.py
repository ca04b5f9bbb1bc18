"""What a run of format version 1 stored, in today's form. Its files stay as they are."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vecformer_cli.core import Task
from vecformer_cli.datasets.base import NO_TASK
from vecformer_cli.datasets.identity import Identity


def complete_settings(settings: dict[str, dict[str, Any]], task: Task) -> None:
    """It had one seed and no positive class, and took every number for a quantity, 999999 too."""
    settings.setdefault("run", {}).update(split_seed=None, positive=None)
    dataset = settings.setdefault("dataset", {})
    if task.kind == "regression" and task != NO_TASK and dataset.get("unlabelled") is None:
        dataset["unlabelled"] = []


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
