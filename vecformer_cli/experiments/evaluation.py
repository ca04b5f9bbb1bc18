"""Scores a finished run, on its own data or on other data with the same columns."""

import logging
from copy import copy
from dataclasses import replace
from typing import Any

import torch

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.base import Dataset, Split, is_labelled
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.labels import with_positive
from vecformer_cli.datasets.splits import choose_split
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.reading import Reading
from vecformer_cli.experiments.scoring import summarise
from vecformer_cli.experiments.stages import require_same_data
from vecformer_cli.files import PathLike
from vecformer_cli.training.machine import running_on
from vecformer_cli.training.result import Result
from vecformer_cli.training.run import Run

log = logging.getLogger(__name__)


def evaluate(run: PathLike, **data: Any) -> Result:
    """Score `run`, whose folder is only read. The keywords are those of `reopen`."""
    saved, job = reopen(run, **data)
    with running_on(job.machine):
        return summarise(saved, job)


def reopen(
    run: PathLike, *, data_dir: PathLike | None = None, gpu: int | None = None, **data: Any
) -> tuple[Run, Job]:
    """A finished run, and its trained model with the data that it can be scored on.

    That is its own, unless the keywords name other data, as for `finetune`.
    """
    reading = Reading(run, data_dir, gpu, data, reads_labels=True)
    reading.require_classifier()
    saved, dataset = reading.run, reading.load()
    if not reading.is_new_data:
        require_same_data(saved, dataset)
    if not dataset.splits:
        raise VecformerError("The data has no labels. Name their column with --label.")
    whole = reading.encoding.apply(
        dataset.graph, dataset
    )  # features that do not fit are the first thing to say
    dataset = _with_labels_of(saved.manifest.data.task, dataset)
    if reading.plan.run.positive is not None:
        dataset = replace(dataset, task=with_positive(dataset.task, reading.plan.run.positive))
    if dataset.task.has_classes:
        whole.y = dataset.graph.y
    return saved, reading.job(dataset, _split_to_score(reading, dataset, whole), whole)


def _own_split(reading: Reading, dataset: Dataset, whole: Graph) -> Split:
    """The run's split in this data's rows. Those that it had no label for are in `test`."""
    own = reading.run.split()
    if dataset.fingerprint() == reading.run.manifest.data.fingerprint:
        return own
    rows, has_label = reading.recognise(dataset, whole), is_labelled(dataset.graph.y)
    marks = {part: torch.isin(rows, earlier) for part, earlier in own.items()}
    was_labelled = reading.identity.is_labelled
    had_label = torch.cat(list(own.values())) if was_labelled is None else was_labelled.nonzero()[:, 0]
    marks["test"] |= ~torch.isin(rows, had_label)
    if used := int((marks["train"] | marks["valid"]).sum()):
        log.warning(
            "The run was trained or selected on %s of these rows, so they are not in test.", f"{used:,}"
        )
    return {
        part: (marked & (has_label | (part == "train"))).nonzero()[:, 0] for part, marked in marks.items()
    }


def _split_to_score(reading: Reading, dataset: Dataset, whole: Graph) -> Split:
    """Never a row that the run was trained on."""
    own = _own_split(reading, dataset, whole)
    if reading.split is None:
        split = own
    else:
        chosen = choose_split(dataset, reading.split, reading.plan.run.seed)
        used = {part: torch.cat([own["train"], own["valid"]]) for part in chosen if part != "train"}
        used["valid"] = own["train"]
        unseen = {part: chosen[part][~torch.isin(chosen[part], rows)] for part, rows in used.items()}
        if dropped := sum(len(chosen[part]) - len(rows) for part, rows in unseen.items()):
            log.warning("Leaving out %d rows of this split that the run was trained or selected on.", dropped)
        split = {"train": own["train"], **unseen}
    if not any(len(rows) for part, rows in split.items() if part != "train"):
        raise VecformerError("The run was trained on all the rows that there are to score. Give it others.")
    return split


def _with_labels_of(task: Task, dataset: Dataset) -> Dataset:
    """The dataset with its classes numbered as the run's are."""
    theirs = dataset.task
    if replace(theirs, positive=task.positive) == task:
        return replace(dataset, task=task)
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
