"""Reads a table from delimited text, Parquet, a workbook or a DataFrame."""

import logging
import os
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from vecformer_cli.core import VecformerError
from vecformer_cli.files import PathLike, reading
from vecformer_cli.tables.layout import COMMENT, find_header, find_layout
from vecformer_cli.tables.table import Table

log = logging.getLogger(__name__)

SAMPLE_BYTES, SAMPLE_ROWS = 1 << 22, 200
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
        return _tidy(str(path), readers.get(path.suffix.lower(), _from_text)(path))


class _Cells(NamedTuple):
    names: Sequence[Any]
    columns: Sequence[pa.ChunkedArray]
    row_numbers: Sequence[int] | np.ndarray | None = None  # in a sheet or a text; otherwise they count from 1
    has_semicolons: bool = False


def _tidy(source: str, cells: _Cells) -> Table:
    named = [
        (str(name).strip(), _trimmed(column)) for name, column in zip(cells.names, cells.columns, strict=True)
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


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return column
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    if pc.any(pc.starts_with(text, "'")).as_py():  # what kept a cell from being a formula
        text = pc.replace_substring_regex(text, r"^'(\s*[=@+-])", r"\1")
    is_blank = pc.equal(text, "")
    return pc.if_else(is_blank, None, text) if pc.any(is_blank).as_py() else text


def _from_frame(frame: pd.DataFrame) -> _Cells:
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = (
        column.astype("string") if column.dtype in (object, "category") else column
        for _, column in frame.items()
    )
    return _Cells(list(frame.columns), [pa.table({"cells": pa.array(column)})[0] for column in columns])


def _from_parquet(path: Path) -> _Cells:
    table = pyarrow.parquet.read_table(path)
    return _Cells(table.column_names, table.columns)


def _from_workbook(path: Path) -> _Cells:
    """Its first sheet."""
    sheet = pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="calamine")
    top, names = find_header(sheet[:SAMPLE_ROWS].to_numpy().tolist())
    _note_titles(path, top)
    return _Cells(names, _from_frame(sheet[top + 1 :]).columns, range(top + 2, len(sheet) + 1))


def _from_text(path: Path) -> _Cells:
    with pa.input_stream(path) as stream:
        lines = stream.read(SAMPLE_BYTES).splitlines(keepends=True)
    is_whole = len(lines) <= SAMPLE_ROWS and sum(map(len, lines)) < SAMPLE_BYTES
    sample = [line.decode("utf-8-sig") for line in (lines if is_whole else lines[:-1][:SAMPLE_ROWS])]
    separator, names, top, header_end = find_layout(sample)
    _note_titles(path, top)
    if is_whole and not "".join(sample[header_end:]).strip():
        return _Cells(names, [pa.chunked_array([], pa.large_string())] * len(names), range(0))
    with pa.input_stream(path) as stream:
        stream.read(sum(map(len, lines[:header_end])))
        if separator == " ":
            return _Cells(names, *_read_words(stream, len(names), top + 2))
        cells = _Cells(names, *_read_cells(stream, separator, len(names), top + 2), separator == ";")
    _refuse_swallowed_rows(cells, separator)
    return cells


def _note_titles(path: Path, rows_above: int) -> None:
    if rows_above:
        log.info("%s: the table starts in row %d.", path, rows_above + 1)


def _refuse_swallowed_rows(cells: _Cells, separator: str) -> None:
    """A quote that opens a cell by mistake takes in the rows up to the next one."""
    assert cells.row_numbers is not None
    for column in cells.columns:
        if not any(b"\n" in bytes(chunk.buffers()[2] or b"") for chunk in column.chunks):
            continue
        breaks = pc.count_substring_regex(column, r"\n[^\r\n]").to_numpy()
        marks = pc.count_substring_regex(
            column, f"[{separator}]([^ ]|$)"
        ).to_numpy()  # prose has a space there
        if (is_rows := (breaks > 0) & (marks >= breaks * (len(cells.names) - 1) * 0.75)).any():
            row = cells.row_numbers[is_rows.argmax()]
            raise ValueError(f'in row {row} a " opens a cell that takes in the rows after it')


def _ragged(number: int, text: str, width: int) -> ValueError:
    return ValueError(f"row {number} does not have {width} cells like the others: {text[:80]}")


def _read_cells(
    stream: pa.NativeFile, separator: str, width: int, first_row: int
) -> tuple[list[pa.ChunkedArray], Sequence[int] | np.ndarray]:
    names, skipped, faults = list(map(str, range(width))), [], []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(separator, "").strip() and not row.text.startswith(COMMENT):
            faults.append(_ragged(first_row + row.number - 1, row.text, width))
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            stream,
            # One thread, or the rows would have no numbers.
            pyarrow.csv.ReadOptions(column_names=names, block_size=SAMPLE_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise (faults or [error])[0] from None
    stop = first_row + len(table) + len(skipped)
    return table.columns, np.delete(np.arange(first_row, stop), skipped) if skipped else range(
        first_row, stop
    )


def _read_words(
    stream: pa.NativeFile, width: int, first_row: int
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """Cells between runs of spaces."""
    (lines,) = pyarrow.csv.read_csv(
        stream,
        pyarrow.csv.ReadOptions(column_names=["line"]),
        pyarrow.csv.ParseOptions(delimiter="\x1f", quote_char=False, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types={"line": pa.large_string()}),
    ).columns
    lines = _trimmed(lines)
    is_row = pc.invert(pc.starts_with(lines, COMMENT)).fill_null(False)
    lines, numbers = lines.filter(is_row), first_row + np.flatnonzero(is_row.to_numpy())
    words = pc.utf8_split_whitespace(lines)
    if (row := pc.index(pc.equal(pc.list_value_length(words), width), False).as_py()) >= 0:
        raise _ragged(numbers[row], lines[row].as_py(), width)
    return [pc.utf8_trim(pc.list_element(words, place), '"') for place in range(width)], numbers
