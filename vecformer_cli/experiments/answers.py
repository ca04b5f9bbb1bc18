"""The tables that predict and embed return, and their files."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vecformer_cli.core import Predictions
from vecformer_cli.files import FileKind, head, writing
from vecformer_cli.ops.spill import BLOCK_ROWS
from vecformer_cli.tables import require_table_format, table_kind, write_table

# An .npy file's header may have any padding. NumPy gives a matrix less, so this length marks ours.
_HEADER_BYTES = 438
_OPENING = np.lib.format.magic(1, 0) + _HEADER_BYTES.to_bytes(2, "little")


def kind_of(out: Path, what: str) -> FileKind:
    if what != "predictions" and out.suffix.lower() == ".npy":
        return FileKind("an array of embeddings", lambda path: head(path).startswith(_OPENING))
    require_table_format(out)
    if what != "predictions":
        return table_kind("a table of embeddings", r"id((\te\d+)+|\tfeature_code\tstructure_code)")
    header = r"id(\tprediction(\tconfidence(\tp_[^\t]*)+)?|(\tprediction_[^\t]*){2,})"
    return table_kind("a table of predictions", header)


def write(table: pd.DataFrame, out: Path) -> None:
    if out.suffix.lower() != ".npy":
        return write_table(table, out)
    values = np.ascontiguousarray(table.iloc[:, 1:])
    header = repr(np.lib.format.header_data_from_array_1_0(values)).ljust(_HEADER_BYTES - 1) + "\n"
    with writing(out) as path, path.open("wb") as file:
        file.write(_OPENING + header.encode())
        file.write(values.data)


def of_vectors(values: Tensor, what: str) -> pd.DataFrame:
    names = (
        ["feature_code", "structure_code"] if what == "codes" else [f"e{n}" for n in range(values.shape[1])]
    )
    return pd.DataFrame(values.numpy(), columns=names, copy=False)


def of_predictions(predictions: Predictions) -> pd.DataFrame:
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
