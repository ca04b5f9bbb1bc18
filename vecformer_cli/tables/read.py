"""Reads a table from delimited text, Parquet, a workbook or a DataFrame."""

import csv
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from vecformer_cli.core import VecformerError
from vecformer_cli.files import PathLike, reading
from vecformer_cli.tables.table import Table

SAMPLE_BYTES, SAMPLE_ROWS = 1 << 22, 200
# Of two that fit equally well the earlier wins: commas and spaces also occur inside cells.
SEPARATORS = "\t;|, "
_FIX = "Give a table with a header row: CSV or TSV in UTF-8 (perhaps gzipped), Parquet or xlsx."


def read_table(source: PathLike | pd.DataFrame, called: str = "the table") -> Table:
    """Text stays text, without the spaces around it. Titles, blank rows and blank columns are dropped."""
    if isinstance(source, pd.DataFrame):
        return _tidy(called, *_from_frame(source))
    path = Path(source)
    if not path.exists():
        raise VecformerError(f"The file {path} does not exist. Check its path.")
    readers = {".parquet": _from_parquet, ".pq": _from_parquet, ".xlsx": _from_workbook}
    with reading(path, _FIX):
        return _tidy(str(path), *readers.get(path.suffix.lower(), _from_text)(path))


Columns = tuple[Sequence[Any], Sequence[pa.ChunkedArray]]  # the names, and the cells


def _tidy(source: str, names: Sequence[Any], columns: Sequence[pa.ChunkedArray]) -> Table:
    named = [(str(name).strip(), _trimmed(column)) for name, column in zip(names, columns, strict=True)]
    named = [(name, column) for name, column in named if name or column.null_count < len(column)]
    if not named:
        raise VecformerError(f"{source} is empty. {_FIX}")
    columns = [column for _, column in named]
    if all(column.null_count for column in columns):
        is_filled = reduce(pc.or_, (column.is_valid() for column in columns))
        columns = [column.filter(is_filled) for column in columns]
    return Table(source, [name for name, _ in named], list(columns))


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return column
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    is_blank = pc.equal(text, "")
    return pc.if_else(is_blank, None, text) if pc.any(is_blank).as_py() else text


def _from_frame(frame: pd.DataFrame) -> Columns:
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = (column.astype("string") if column.dtype == object else column for _, column in frame.items())
    return list(frame.columns), [pa.table({"cells": pa.array(column)})[0] for column in columns]


def _from_parquet(path: Path) -> Columns:
    table = pyarrow.parquet.read_table(path)
    return table.column_names, table.columns


def _from_workbook(path: Path) -> Columns:
    """Its first sheet."""
    sheet = pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="calamine")
    top = _header_row(sheet[:SAMPLE_ROWS].to_numpy().tolist(), sheet.shape[1])
    return list(sheet.iloc[top]), _from_frame(sheet[top + 1 :])[1]


def _from_text(path: Path) -> Columns:
    with pa.input_stream(path) as stream:
        lines = stream.read(SAMPLE_BYTES).splitlines(keepends=True)[:SAMPLE_ROWS]
    # The last line may be cut within a character.
    sample = [line.decode("utf-8-sig") for line in lines[:-1] or lines]
    sample += [line.decode(errors="ignore") for line in lines[1:][-1:]]
    separator = max(SEPARATORS, key=lambda separator: _fit(sample, separator))
    rows, ends = _split(sample, separator)
    top = _header_row(rows, _usual_width(rows)[0])
    with pa.input_stream(path) as stream:
        stream.read(sum(map(len, lines[: ends[top]])))
        if not any(cell.strip() for row in rows[top + 1 :] for cell in row) and len(lines) < SAMPLE_ROWS:
            return rows[top], [pa.chunked_array([], pa.large_string())] * len(rows[top])
        if separator == " ":
            return rows[top], _read_words(stream, len(rows[top]))
        return rows[top], _read_cells(stream, separator, len(rows[top]))


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and after how many lines each ends."""
    if separator == " ":
        words = [[] if line.startswith(("# ", "% ")) else line.split() for line in lines]
        return [[word.strip('"') for word in row] for row in words], list(range(1, len(lines) + 1))
    csv.field_size_limit(SAMPLE_BYTES)
    reader = csv.reader(lines, delimiter=separator)
    parsed = [(row, reader.line_num) for row in reader]
    return [row for row, _ in parsed], [end for _, end in parsed]


def _usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of rows that have it."""
    widths = Counter(len(row) for row in reversed(rows) if any(map(str.strip, row)))
    return max(
        ((width, count / widths.total()) for width, count in widths.items()), key=_share, default=(0, 0)
    )


def _share(usual: tuple[int, float]) -> tuple[bool, float]:
    """Titles can outnumber the rows of a short table, so one cell is usual only if nearly all rows say so."""
    width, share = usual
    return width > 1 and share > 0.2, share


def _fit(lines: list[str], separator: str) -> tuple[bool, bool, float]:
    width, share = _usual_width(_split(lines, separator)[0])
    splits = width > 1 and share > 0.2
    return splits, separator != " ", share


def _header_row(rows: list[list[str]], width: int) -> int:
    """The first row of the table's width that is mostly filled. A spreadsheet pads its titles with blanks."""
    filled = {
        number: [bool(cell.strip()) for cell in row] for number, row in enumerate(rows) if len(row) == width
    }
    used = [place for place in range(width) if any(row[place] for row in filled.values())]
    for number, row in filled.items():
        cells = [row[place] for place in used]
        if sum(cells) > len(cells) / 2 or cells == [False, True]:  # pandas leaves its index unnamed
            return number
    raise ValueError("it has no header row" if used else "it is empty")


def _read_cells(stream: pa.NativeFile, separator: str, width: int) -> list[pa.ChunkedArray]:
    names = list(map(str, range(width)))

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(separator, "").strip() else "skip"

    return pyarrow.csv.read_csv(
        stream,
        pyarrow.csv.ReadOptions(column_names=names, block_size=SAMPLE_BYTES),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ).columns


def _read_words(stream: pa.NativeFile, width: int) -> list[pa.ChunkedArray]:
    """Cells between runs of spaces."""
    whole_lines = pyarrow.csv.ParseOptions(delimiter="\x1f", quote_char=False)
    as_text = pyarrow.csv.ConvertOptions(column_types={"line": pa.large_string()})
    lines = pyarrow.csv.read_csv(
        stream, pyarrow.csv.ReadOptions(column_names=["line"]), whole_lines, as_text
    )[0]
    lines = _trimmed(lines).drop_null()
    words = pc.utf8_split_whitespace(lines)
    if len(ragged := lines.filter(pc.not_equal(pc.list_value_length(words), width))):
        raise ValueError(f"the row '{ragged[0]}' does not have the header's {width} cells")
    return [pc.utf8_trim(pc.list_element(words, place), '"') for place in range(width)]
