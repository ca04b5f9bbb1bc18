"""predict: a class, labels or a quantity for each node or graph."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from vecformer_cli.core import Predictions
from vecformer_cli.experiments.every_row import on_every_row, require_out, with_ids
from vecformer_cli.experiments.reading import Reading
from vecformer_cli.files import PathLike
from vecformer_cli.ops.spill import BLOCK_ROWS
from vecformer_cli.tables import require_table_format, table_kind, write_table
from vecformer_cli.training.machine import running_on

_PREDICTIONS = table_kind(
    "a table of predictions", r"id(\tprediction(\tconfidence(\tp_[^\t]*)+)?|(\tprediction_[^\t]*){2,})"
)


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
    require_out(reading, out, force, _PREDICTIONS)
    job, every_row = on_every_row(reading)
    with running_on(job.machine):
        table = with_ids(job, _columns(job.predict(every_row)))
    if out:
        require_out(reading, out, force, _PREDICTIONS)
        write_table(table, Path(out))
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
