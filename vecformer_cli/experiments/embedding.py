"""embed: a vector, or two codes, for each node or graph."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vecformer_cli.core import Batch, VecformerError
from vecformer_cli.experiments.every_row import on_every_row, require_out, with_ids
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.reading import Reading
from vecformer_cli.files import FileKind, PathLike, head, writing
from vecformer_cli.models.base import EncoderReadout
from vecformer_cli.models.graphs import pool
from vecformer_cli.ops.dense import take
from vecformer_cli.tables import require_table_format, table_kind, write_table
from vecformer_cli.training.inference import collect
from vecformer_cli.training.machine import running_on

# An .npy file's header may have any padding. NumPy gives a matrix less, so this length marks ours.
_HEADER_BYTES = 438
_OPENING = np.lib.format.magic(1, 0) + _HEADER_BYTES.to_bytes(2, "little")
_ARRAY = FileKind("an array of embeddings", lambda path: head(path).startswith(_OPENING))
_TABLE = table_kind("a table of embeddings", r"id((\te\d+)+|\tfeature_code\tstructure_code)")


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
    reading = Reading(run, data_dir, gpu, data, reads_labels=False)
    is_array = str(out).lower().endswith(".npy")
    if out and not is_array:
        require_table_format(Path(out))
    kind = _ARRAY if is_array else _TABLE
    require_out(reading, out, force, kind)
    job, every_row = on_every_row(reading)
    read = _codes if codes else _encoded if reading.run.manifest.command == "pretrain" else _hidden
    with running_on(job.machine):
        values = collect(job.source, every_row, job.machine, lambda batch: read(job, batch)).numpy()
    names = (
        ["feature_code", "structure_code"] if codes else [f"e{number}" for number in range(values.shape[1])]
    )
    table = with_ids(job, pd.DataFrame(values, columns=names))
    require_out(reading, out, force, kind)
    if out and is_array:
        _write_array(np.ascontiguousarray(values), Path(out))
    elif out:
        write_table(table, Path(out))
    return table


def _write_array(values: np.ndarray, out: Path) -> None:
    header = repr(np.lib.format.header_data_from_array_1_0(values)).ljust(_HEADER_BYTES - 1) + "\n"
    with writing(out) as path, path.open("wb") as file:
        file.write(_OPENING + header.encode())
        file.write(values.data)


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
