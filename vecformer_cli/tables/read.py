"""Reads a table from delimited text, Parquet, a workbook or a DataFrame."""

import os
from contextlib import suppress
from functools import reduce
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from vecformer_cli.core import VecformerError
from vecformer_cli.files import PathLike, reading
from vecformer_cli.tables.cells import common_thousands_mark
from vecformer_cli.tables.delimited import from_text
from vecformer_cli.tables.layout import find_header
from vecformer_cli.tables.packing import PARQUET, WORKBOOKS, File, files_in, format_of, joined
from vecformer_cli.tables.raw import SAMPLE_ROWS, Cells, note_titles, trimmed
from vecformer_cli.tables.table import Table

_FIX = "Mend it. A table is CSV or TSV, Parquet or xlsx, with a header row."
_ENCODINGS = 'Excel\'s "CSV" is cp1252 in the West, and its "Unicode text" is utf-16.'


def read_table(
    source: PathLike | pd.DataFrame, called: str = "the table", encoding: str | None = None
) -> Table:
    """Text stays text, without the spaces around it. Titles, blank rows and blank columns are dropped."""
    if isinstance(source, pd.DataFrame):
        with reading(called, "Give its columns plain types."):
            return _tidy(called, _from_frame(source))
    if not isinstance(source, str | os.PathLike):
        raise VecformerError(f"For {called}, give a DataFrame or a path, not a {type(source).__name__}.")
    path = Path(source)
    if not path.exists():
        raise VecformerError(f"The file {path} does not exist. Check its path.")
    with reading(path, _FIX):
        return _tidy(str(path), _from_path(path, encoding))


def _from_path(path: Path, encoding: str | None) -> Cells:
    files = files_in(path)
    if format_of(path) in PARQUET or all(format_of(file.name) in PARQUET for file in files):
        return _from_parquet(path, files)
    if len(files) == 1 and format_of(files[0].name) in WORKBOOKS:
        return _from_workbook(path, files[0])
    try:
        return from_text(joined([file.in_utf8(encoding) for file in files]), path)
    except (UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, pa.ArrowInvalid) and "UTF8" not in str(error):
            raise
        raise VecformerError(
            f"Cannot read {path}: it is not text in {encoding or 'UTF-8'}. Save it as UTF-8, or name the "
            f"tables' encoding with --encoding. {_ENCODINGS}"
        ) from error


def _tidy(source: str, cells: Cells) -> Table:
    named = list(zip((str(name).strip() for name in cells.names), map(trimmed, cells.columns), strict=True))
    named = [(name, column) for name, column in named if name or column.null_count < len(column)]
    if not named:
        raise VecformerError(f"{source} is empty. {_FIX}")
    names, columns = [name for name, _ in named], [column for _, column in named]
    numbers = range(1, len(columns[0]) + 1) if cells.row_numbers is None else cells.row_numbers
    if all(column.null_count for column in columns):
        is_filled = reduce(pc.or_, (column.is_valid() for column in columns))
        columns = [column.filter(is_filled) for column in columns]
        numbers = np.asarray(numbers)[is_filled.to_numpy()]
    mark = common_thousands_mark(column for name, column in named if name not in cells.exact)
    may_lack_header = cells.row_numbers is not None
    return Table(source, names, columns, numbers, may_lack_header, cells.has_semicolons, mark, cells.exact)


def _from_frame(frame: pd.DataFrame) -> Cells:
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif len(frame) == frame.shape[1] and frame.index.is_unique and set(frame.index) == set(frame.columns):
        frame = frame.loc[frame.columns]  # a matrix, whose rows' names are about to be lost
    return Cells(list(frame.columns), [pa.table({"cells": _array(column)})[0] for _, column in frame.items()])


def _array(column: pd.Series) -> pa.Array:
    if column.dtype not in (object, "category") or pd.api.types.infer_dtype(column) == "string":
        return pa.array(column)
    if column.dtype == object and isinstance(next(iter(column.dropna()), None), list | tuple | np.ndarray):
        with suppress(pa.ArrowException):
            if pa.types.is_primitive((lists := pa.array(column)).type.value_type):
                return lists
    return pa.array(column.astype("string"))


def _from_parquet(path: Path, files: list[File]) -> Cells:
    if path.is_dir():  # Arrow also reads the columns in the names of its folders
        table = pyarrow.parquet.read_table(path)
    else:
        table = pa.concat_tables(pyarrow.parquet.read_table(pa.BufferReader(file.read())) for file in files)
    return Cells(table.column_names, table.columns)


def _from_workbook(path: Path, file: File) -> Cells:
    """Its first sheet."""
    book = BytesIO(file.read())
    values = pd.read_excel(book, header=None, dtype=object, na_filter=False, engine="calamine")
    sheet = values.astype(str)
    top, names = find_header(sheet[:SAMPLE_ROWS].to_numpy().tolist())
    note_titles(path, top)
    body = values[top + 1 :]
    exact = frozenset(name.strip() for place, name in enumerate(names) if float in map(type, body[place]))
    columns = [pa.chunked_array([cells], pa.large_string()) for _, cells in sheet[top + 1 :].items()]
    return Cells(names, columns, range(top + 2, len(sheet) + 1), exact=exact)
