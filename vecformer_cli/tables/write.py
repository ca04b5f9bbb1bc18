"""Writes a table in the format that its file's name states."""

import csv
import io
import logging
import re
import zlib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from vecformer_cli.core import VecformerError
from vecformer_cli.files import FileKind, as_no_formula, writing
from vecformer_cli.tables.cells import any_match, as_text

log = logging.getLogger(__name__)

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}


def require_table_format(out: Path) -> None:
    if not out.name.lower().endswith((*_SEPARATORS, ".parquet")):
        raise VecformerError(f"--out {out} must end in {', '.join(_SEPARATORS)} or .parquet. Rename it.")


def table_kind(noun: str, header: str) -> FileKind:
    """The tables whose column names, with a tab between each two, match the pattern `header`."""

    def recognises(path: Path) -> bool:
        try:
            if path.suffix.lower() == ".parquet":
                names = pyarrow.parquet.read_schema(path).names
            else:
                names = list(pd.read_csv(path, sep=_separator(path), nrows=0))
        except (ValueError, OSError, EOFError, zlib.error):
            return False
        return bool(re.fullmatch(header, "\t".join(name.replace("\t", " ") for name in names)))

    return FileKind(noun, recognises)


def _separator(path: Path) -> str:
    return next(mark for ending, mark in _SEPARATORS.items() if path.name.lower().endswith(ending))


def write_table(frame: pd.DataFrame, out: Path) -> None:
    require_table_format(out)
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    columns = [as_text(column) if pa.types.is_dictionary(column.type) else column for column in table.columns]
    with writing(out) as path:
        if out.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(pa.table(columns, table.column_names), path)
        else:
            _write_text(table.column_names, columns, path)


def _without_formulas(name: str, cells: list[str | None]) -> pa.Array:
    safe = [cell and as_no_formula(cell) for cell in cells]
    if safe != cells:
        note = "Cells of '%s' that a spreadsheet would run now start with '. Parquet keeps them as they are."
        log.warning(note, name)
    return pa.array(safe)


def _write_text(names: list[str], columns: list[pa.ChunkedArray], path: Path) -> None:
    separator, needs_quotes = _separator(path), False
    for place, column in enumerate(columns):
        if column.type in (pa.string(), pa.large_string()):
            if any_match(column, r"^\s*[=@+-]"):
                columns[place] = _without_formulas(names[place], column.to_pylist())
            needs_quotes |= any_match(column, r'[",;\t\r\n]')
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(map(as_no_formula, names))
    quoting = "needed" if needs_quotes else "none"
    style = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
    with pa.output_stream(path, "gzip" if path.suffix.lower() == ".gz" else None) as stream:
        stream.write(header.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(columns, names), stream, style)
