"""Scores a finished run, on its own data or on other data with the same columns."""

import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.base import Dataset, Split, is_labelled
from vecformer_cli.datasets.splits import choose_split
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import PathLike, choose_data_dir, on_top_of, user_layers
from vecformer_cli.experiments.scoring import summarise
from vecformer_cli.experiments.stages import load_finished_stages, require_same_data
from vecformer_cli.training.machine import Machine, choose_device, running_on
from vecformer_cli.training.result import Result
from vecformer_cli.training.run import Run

log = logging.getLogger(__name__)


def evaluate(
    run: PathLike,
    *,
    dataset: PathLike | None = None,
    data_dir: PathLike | None = None,
    split: PathLike | None = None,
    gpu: int | None = None,
    precision: str | None = None,
) -> Result:
    """Score `run`. Its folder is only read."""
    saved, job = reopen(run, dataset=dataset, data_dir=data_dir, split=split, gpu=gpu, precision=precision)
    with running_on(job.machine):
        return summarise(saved, job)


def reopen(
    run: PathLike,
    *,
    dataset: PathLike | None = None,
    data_dir: PathLike | None = None,
    split: PathLike | None = None,
    gpu: int | None = None,
    precision: str | None = None,
) -> tuple[Run, Job]:
    """A finished run, and its trained model with the data that it can be scored on."""
    saved = Run.open(Path(run))
    saved.require(*saved.manifest.stages)
    if saved.manifest.command == "pretrain":
        raise VecformerError(
            f"The run {saved.path} is only pretrained, so it has no classifier. "
            f"Use the run that this makes: vecformer finetune --from {saved.shell_path}"
        )
    given = {"dataset": dataset, "split": split, "precision": precision}
    plan = Plan(on_top_of(saved, user_layers(None, None, given)))
    machine = Machine(choose_device(gpu), plan.run.precision)
    data = plan.load_dataset(choose_data_dir(data_dir, saved))
    encoding = saved.encoding()
    if dataset is None:
        require_same_data(saved, data)
    else:  # features that do not fit are the first thing to say
        encoding.apply(data.graph, data)
    rows = _split_to_score(saved, data, plan.run.split if split else None, plan.run.seed)
    job = Job(plan, _with_labels_of(saved.manifest.data.task, data), rows, encoding, machine)
    load_finished_stages(saved, job)
    return saved, job


def _split_to_score(run: Run, dataset: Dataset, name: str | None, seed: int) -> Split:
    """Never a row that the run is known to have trained on."""
    y, is_same = dataset.graph.y, dataset.fingerprint() == run.manifest.data.fingerprint
    own = run.split()
    if not is_same and dataset.row_names:
        own = _same_names(own, run.row_names(), dataset.row_names)
    elif not is_same and (dataset.task.level == "graph" or len(y) != run.manifest.data.rows):
        rows = "its own split" if name else "all its labelled rows, as test"
        log.warning(
            "Scoring other data on %s. If the run trained on some of them, the scores are too high.", rows
        )
        if name:
            return choose_split(dataset, name, seed)
        labelled = is_labelled(y).nonzero()[:, 0]
        return {"train": labelled[:0], "valid": labelled[:0], "test": labelled}
    elif not is_same:
        log.warning(
            "This graph differs from the run's but has as many nodes, so they are taken to be the same."
        )
    if name is None:
        return {part: rows if part == "train" else rows[is_labelled(y[rows])] for part, rows in own.items()}
    chosen = choose_split(dataset, name, seed)
    seen = {"valid": own["train"], "test": torch.cat([own["train"], own["valid"]])}
    unseen = {part: chosen[part][~torch.isin(chosen[part], rows)] for part, rows in seen.items()}
    if dropped := sum(len(chosen[part]) - len(rows) for part, rows in unseen.items()):
        log.warning("Leaving out %d rows of this split that the run was trained or selected on.", dropped)
    return {"train": own["train"], **unseen}


def _same_names(split: Split, names: Sequence[str], others: Sequence[str]) -> Split:
    """The split on other data: rows keep their part by name, and new ones are `test`."""
    part_of = {names[row].casefold(): part for part, rows in split.items() for row in rows.tolist()}
    parts = np.array([part_of.get(name.casefold(), "test") for name in others])
    return {part: torch.from_numpy(np.flatnonzero(parts == part)) for part in split}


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
