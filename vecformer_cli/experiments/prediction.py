"""predict and embed: one row per node or graph, in the data's own order and under its own ids."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vecformer_cli.core import Batch, Predictions, VecformerError
from vecformer_cli.datasets.base import Subset, no_labels
from vecformer_cli.datasets.in_memory import FILES
from vecformer_cli.datasets.splits import every_row_as
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.reading import Reading
from vecformer_cli.files import PathLike, require_writable, writing
from vecformer_cli.models.base import EncoderReadout
from vecformer_cli.models.encoders.stack import take
from vecformer_cli.models.graphs import pool
from vecformer_cli.ops.spill import BLOCK_ROWS
from vecformer_cli.tables import require_table_format, write_table
from vecformer_cli.training.inference import collect
from vecformer_cli.training.machine import running_on


def predict(
    run: PathLike,
    *,
    out: PathLike | None = None,
    force: bool = False,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    **data: Any,
) -> pd.DataFrame:
    """`id`, `prediction`, `confidence` and `p_<class>`, also written to `out` if that is given.

    It is for the run's own data, unless keywords name other data as for `finetune`. No label is read.
    """
    reading = Reading(run, data_dir, gpu, data, reads_labels=False)
    reading.require_classifier()
    if out:
        require_table_format(Path(out))
    job, every_row = _on_every_row(reading, out, force)
    with running_on(job.machine):
        table = _with_ids(job, _columns(job.predict(every_row)))
    if out:
        write_table(table, Path(out))
    return table


def embed(
    run: PathLike,
    *,
    codes: bool = False,
    out: PathLike | None = None,
    force: bool = False,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    **data: Any,
) -> pd.DataFrame:
    """`id` and the vector that the classifier reads; from a run that is only pretrained, the encoder's.

    With `codes`, each node's `feature_code` and `structure_code` instead. The rest is as for `predict`,
    and `out` may also be an .npy file, which has no ids.
    """
    reading, is_array = (
        Reading(run, data_dir, gpu, data, reads_labels=False),
        str(out).lower().endswith(".npy"),
    )
    if out and not is_array:
        require_table_format(Path(out))
    job, every_row = _on_every_row(reading, out, force)
    read = _codes if codes else _encoded if reading.run.manifest.command == "pretrain" else _hidden
    with running_on(job.machine):
        values = collect(job.source, every_row, job.machine, lambda batch: read(job, batch)).numpy()
    names = (
        ["feature_code", "structure_code"] if codes else [f"e{number}" for number in range(values.shape[1])]
    )
    table = _with_ids(job, pd.DataFrame(values, columns=names))
    if out and is_array:
        with writing(Path(out)) as path, path.open("wb") as file:
            np.save(file, values)
    elif out:
        write_table(table, Path(out))
    return table


def _on_every_row(reading: Reading, out: PathLike | None, force: bool) -> tuple[Job, Subset]:
    plan, task = reading.plan, reading.run.manifest.data.task
    if command := plan.loader.predict_command:
        raise VecformerError(f"This kind of data has its own command: {command}")
    if out:
        sections = (
            dict(plan.dataset_options),
            reading.run.manifest.settings["dataset"],
        )  # now, and in training
        inputs = (section.get(name) for section in sections for name in FILES)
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


def _with_ids(job: Job, table: pd.DataFrame) -> pd.DataFrame:
    ids = job.dataset.ids
    table.insert(0, "id", np.arange(len(table)) if ids is None else ids.to_pandas())
    return table


def _columns(predictions: Predictions) -> pd.DataFrame:
    task, logits = predictions.task, predictions.logits
    names = np.array(task.outputs, object)
    if task.kind == "regression":
        return pd.DataFrame(
            logits.numpy(), columns=["prediction"] if len(names) == 1 else "prediction_" + names
        )
    # Column by column, as pandas and Arrow hold it, so that this is its only copy.
    p = torch.empty(logits.shape[::-1], dtype=torch.float64).T
    for out, block in zip(p.split(BLOCK_ROWS), logits.split(BLOCK_ROWS), strict=True):
        out[:] = block.double().softmax(1) if task.has_classes else block.double().sigmoid()
    if task.has_classes:
        prediction, confidence = names[logits.argmax(1).numpy()], p.amax(1)
    else:  # the labels that apply, and the probability that all of the answers are right
        prediction, confidence = ["|".join(names[row]) for row in (p > 0.5).numpy()], p.maximum(1 - p).prod(1)
    table = pd.DataFrame(p.numpy(), columns="p_" + names, copy=False)
    table.insert(0, "prediction", prediction)
    table.insert(1, "confidence", confidence.numpy())
    return table


def _hidden(job: Job, batch: Batch) -> Tensor:
    return job.model(batch, batch.rows).hidden.float()


def _encoded(job: Job, batch: Batch) -> Tensor:
    if not isinstance(job.model, EncoderReadout):
        return _hidden(job, batch)
    h = job.model.encoder(batch).float()
    return take(h if job.task.level == "node" else pool(h, batch, "mean"), batch.rows)


def _codes(job: Job, batch: Batch) -> Tensor:
    """The code with the most weight in each codebook."""
    quantiser = getattr(getattr(job.model, "readout", None), "quantiser", None)
    if quantiser is None or job.task.level != "node":
        raise VecformerError(
            f"--codes needs a model with codebooks on a node task, and this is {job.plan.model_name} on "
            f"{job.task.level}s. Leave it out."
        )
    tokens = quantiser(_encoded(job, batch))
    return torch.stack(
        [
            torch.cat([block.argmax(1) for block in book])
            for book in (tokens.feature_assignment, tokens.structure_assignment)
        ],
        1,
    )
