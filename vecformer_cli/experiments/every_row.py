"""What predict and embed share: one row per node or graph, in the data's own order and under its own ids."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.base import Subset, no_labels
from vecformer_cli.datasets.splits import every_row_as
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.reading import Reading
from vecformer_cli.experiments.request import input_paths
from vecformer_cli.files import FileKind, PathLike, require_out_to_force, require_writable


def require_out(reading: Reading, out: PathLike | None, force: bool, kind: FileKind) -> None:
    """Call this before the work, and again before writing, since a file may have appeared meanwhile."""
    require_out_to_force(out, force)
    if out:
        run = reading.run
        inputs = map(input_paths, (reading.plan.settings.dump(), run.manifest.settings))
        require_writable(Path(out), force, *chain(*inputs, run.saved_data().values()), kind=kind)


def on_every_row(reading: Reading) -> tuple[Job, Subset]:
    plan, task = reading.plan, reading.run.manifest.data.task
    if command := plan.loader.predict_command:
        raise VecformerError(f"This kind of data has its own command: {command}")
    dataset = reading.load()
    if dataset.task.level != task.level:
        raise VecformerError(
            f"The run predicts {task.level}s, and this data is of {dataset.task.level}s. Give it data of its "
            "own kind."
        )
    rows = torch.arange(len(dataset.graph.y))
    dataset.graph.y = no_labels(task, len(rows))
    job = reading.job(replace(dataset, task=task, held_out={}), every_row_as("test", rows))
    return job, job.subsets["test"]


def with_ids(job: Job, table: pd.DataFrame) -> pd.DataFrame:
    ids = job.dataset.ids
    table.insert(0, "id", np.arange(len(table)) if ids is None else ids.to_pandas())
    return table
