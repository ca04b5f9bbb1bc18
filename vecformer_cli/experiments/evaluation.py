"""Scores a finished run, on its own data or on other data with the same columns."""

import logging
from copy import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.base import Dataset, Split, is_labelled
from vecformer_cli.datasets.splits import choose_split, every_row_as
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
    # Features that do not fit are the first thing to say.
    keys = reading.encoding.apply(dataset.graph, dataset).get("key") if reading.is_new_data else None
    rows = _split_to_score(saved, dataset, keys, reading.split, reading.plan.run.seed)
    return saved, reading.job(_with_labels_of(saved.manifest.data.task, dataset), rows)


def _split_to_score(run: Run, dataset: Dataset, keys: Tensor | None, name: str | None, seed: int) -> Split:
    """Never a row that the run is known to have trained on."""
    y, is_same = dataset.graph.y, dataset.fingerprint() == run.manifest.data.fingerprint
    own, own_keys = run.split(), run.row_keys()
    if not is_same and keys is not None and own_keys is not None:
        trained, selected = (torch.isin(keys[:, 0], own_keys[own[part], 0]) for part in ("train", "valid"))
        marks = {"train": trained, "valid": selected & ~trained, "test": ~(trained | selected)}
        trained_names = own_keys[own["train"], 1]
        own = {part: marked.nonzero()[:, 0] for part, marked in marks.items()}
        if seen := len(y) - len(own["test"]):
            log.warning(
                "The run was trained or selected on %s of these rows, so they are not in test.", f"{seen:,}"
            )
        if namesakes := int(torch.isin(keys[own["test"], 1], trained_names).sum()):
            log.warning(
                "%s rows in test have an id that the run was trained on, with other features. If they are "
                "the same cases, the scores are too high.",
                f"{namesakes:,}",
            )
    elif not is_same and (dataset.task.level == "graph" or len(y) != run.manifest.data.rows):
        rows = "its own split" if name else "all its labelled rows, as test"
        log.warning(
            "Scoring other data on %s. If the run trained on some of them, the scores are too high.", rows
        )
        return (
            choose_split(dataset, name, seed)
            if name
            else every_row_as("test", is_labelled(y).nonzero()[:, 0])
        )
    elif not is_same:
        log.warning(
            "This graph differs from the run's but has as many nodes, so they are taken to be the same."
        )
    if name is None:
        return {part: rows if part == "train" else rows[is_labelled(y[rows])] for part, rows in own.items()}
    chosen = choose_split(dataset, name, seed)
    used = {part: torch.cat([own["train"], own["valid"]]) for part in chosen if part != "train"}
    used["valid"] = own["train"]
    unseen = {part: chosen[part][~torch.isin(chosen[part], rows)] for part, rows in used.items()}
    if dropped := sum(len(chosen[part]) - len(rows) for part, rows in unseen.items()):
        log.warning("Leaving out %d rows of this split that the run was trained or selected on.", dropped)
    return {"train": own["train"], **unseen}


def _with_labels_of(task: Task, dataset: Dataset) -> Dataset:
    """The dataset with its classes numbered as the run's are."""
    theirs = dataset.task
    if theirs == task:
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
