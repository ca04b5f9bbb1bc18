"""Reads a table from delimited text, Parquet, a workbook or a DataFrame."""

import os
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from vecformer_cli.core import VecformerError
from vecformer_cli.files import PathLike, reading
from vecformer_cli.tables.delimited import from_text
from vecformer_cli.tables.layout import find_header
from vecformer_cli.tables.raw import SAMPLE_ROWS, Cells, note_titles, trimmed
from vecformer_cli.tables.table import Table

_FIX = "Mend it. A table is CSV or TSV in UTF-8 (perhaps gzipped), Parquet or xlsx, with a header row."


def read_table(source: PathLike | pd.DataFrame, called: str = "the table") -> Table:
    """Text stays text, without the spaces around it. Titles, blank rows and blank columns are dropped."""
    if isinstance(source, pd.DataFrame):
        with reading(called, "Give its columns plain types."):
            return _tidy(called, _from_frame(source))
    if not isinstance(source, str | os.PathLike):
        raise VecformerError(f"For {called}, give a DataFrame or a path, not a {type(source).__name__}.")
    path = Path(source)
    if not path.exists():
        raise VecformerError(f"The file {path} does not exist. Check its path.")
    readers = {".parquet": _from_parquet, ".pq": _from_parquet, ".xlsx": _from_workbook}
    with reading(path, _FIX):
        return _tidy(str(path), readers.get(path.suffix.lower(), from_text)(path))


def _tidy(source: str, cells: Cells) -> Table:
    named = [
        (str(name).strip(), trimmed(column)) for name, column in zip(cells.names, cells.columns, strict=True)
    ]
    named = [(name, column) for name, column in named if name or column.null_count < len(column)]
    if not named:
        raise VecformerError(f"{source} is empty. {_FIX}")
    columns = [column for _, column in named]
    numbers = range(1, len(columns[0]) + 1) if cells.row_numbers is None else cells.row_numbers
    if all(column.null_count for column in columns):
        is_filled = reduce(pc.or_, (column.is_valid() for column in columns))
        columns = [column.filter(is_filled) for column in columns]
        numbers = np.asarray(numbers)[is_filled.to_numpy()]
    return Table(
        source,
        [name for name, _ in named],
        columns,
        numbers,
        cells.row_numbers is not None,
        cells.has_semicolons,
    )


def _from_frame(frame: pd.DataFrame) -> Cells:
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = (
        column.astype("string") if column.dtype in (object, "category") else column
        for _, column in frame.items()
    )
    return Cells(list(frame.columns), [pa.table({"cells": pa.array(column)})[0] for column in columns])


def _from_parquet(path: Path) -> Cells:
    table = pyarrow.parquet.read_table(path)
    return Cells(table.column_names, table.columns)


def _from_workbook(path: Path) -> Cells:
    """Its first sheet."""
    sheet = pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="calamine")
    top, names = find_header(sheet[:SAMPLE_ROWS].to_numpy().tolist())
    note_titles(path, top)
    return Cells(names, _from_frame(sheet[top + 1 :]).columns, range(top + 2, len(sheet) + 1))
