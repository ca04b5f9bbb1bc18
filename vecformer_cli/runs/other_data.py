"""The rows on which a run may be scored, in data that need not be its own."""

import logging
from copy import copy
from dataclasses import replace

import torch
from torch import Tensor

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.base import Dataset, Split, is_labelled
from vecformer_cli.datasets.identity import Identity

log = logging.getLogger(__name__)


def split_in(dataset: Dataset, own: Split, earlier: Identity, rows: Tensor) -> Split:
    """The run's split, where `rows` has each row's earlier one. Rows that it had no label for test."""
    marks, has_label = (
        {part: torch.isin(rows, each) for part, each in own.items()},
        is_labelled(dataset.graph.y),
    )
    had_label = (
        torch.cat(list(own.values())) if earlier.is_labelled is None else earlier.is_labelled.nonzero()[:, 0]
    )
    marks["test"] |= ~torch.isin(rows, had_label)
    if used := int((marks["train"] | marks["valid"]).sum()):
        log.warning(
            "The run was trained or selected on %s of these rows, so they are not in test.", f"{used:,}"
        )
    return {
        part: (marked & (has_label | (part == "train"))).nonzero()[:, 0] for part, marked in marks.items()
    }


def without_used_rows(chosen: Split, own: Split) -> Split:
    """Never a row that the run was trained on."""
    used = {part: torch.cat([own["train"], own["valid"]]) for part in chosen if part != "train"}
    unseen = {
        part: chosen[part][~torch.isin(chosen[part], rows)]
        for part, rows in (used | {"valid": own["train"]}).items()
    }
    if dropped := sum(len(chosen[part]) - len(rows) for part, rows in unseen.items()):
        log.warning("Leaving out %d rows of this split that the run was trained or selected on.", dropped)
    return {"train": own["train"], **unseen}


def with_classes_of(task: Task, dataset: Dataset) -> Dataset:
    """The dataset with its classes numbered as the run's are."""
    theirs = dataset.task
    if replace(theirs, positive=task.positive) == task:
        return dataset
    comparable = (
        task.has_classes and theirs.has_classes and task.level == theirs.level and not dataset.held_out
    )
    if not (comparable and set(theirs.outputs) <= set(task.outputs)):
        raise VecformerError(
            f"The run predicts {', '.join(task.outputs)} ({task.kind}), but this data's labels are "
            f"{', '.join(theirs.outputs)} ({theirs.kind}). Give it data with the same labels."
        )
    graph = copy(dataset.graph)
    graph.y = torch.tensor([*map(task.outputs.index, theirs.outputs), -1])[graph.y]
    return replace(dataset, task=task, graph=graph)
