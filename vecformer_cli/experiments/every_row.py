"""What predict and embed share: one row per node or graph, in the data's own order and under its own ids."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.base import Subset, no_labels
from vecformer_cli.datasets.in_memory import FILES
from vecformer_cli.datasets.splits import every_row_as
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.reading import Reading
from vecformer_cli.files import PathLike, require_writable


def on_every_row(reading: Reading, out: PathLike | None, force: bool) -> tuple[Job, Subset]:
    plan, task = reading.plan, reading.run.manifest.data.task
    if command := plan.loader.predict_command:
        raise VecformerError(f"This kind of data has its own command: {command}")
    if out:
        now, in_training = dict(plan.dataset_options), reading.run.manifest.settings["dataset"]
        inputs = (section.get(name) for section in (now, in_training) for name in FILES)
        require_writable(Path(out), force, plan.run.dataset, *inputs)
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
