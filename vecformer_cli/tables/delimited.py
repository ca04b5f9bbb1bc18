"""Reads the cells of a text file: CSV, TSV, or words between spaces."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from vecformer_cli.tables.layout import COMMENT, find_layout
from vecformer_cli.tables.packing import File
from vecformer_cli.tables.raw import SAMPLE_ROWS, Cells, RowNumbers, note_titles, trimmed

SAMPLE_BYTES = 1 << 22

Body = tuple[list[pa.ChunkedArray], RowNumbers]  # the columns under the header


def from_text(file: File, path: Path) -> Cells:
    """`file` is in UTF-8, and `path` is where it came from."""
    lines = file.read(SAMPLE_BYTES).splitlines(keepends=True)
    is_whole = len(lines) <= SAMPLE_ROWS and sum(map(len, lines)) < SAMPLE_BYTES
    sample = [line.decode("utf-8-sig") for line in (lines if is_whole else lines[:-1][:SAMPLE_ROWS])]
    if sample and "\0" in sample[0]:
        raise UnicodeError("it has zero bytes")
    separator, names, top, header_end = find_layout(sample)
    note_titles(path, top)
    if is_whole and not "".join(sample[header_end:]).strip():
        return Cells(names, [pa.chunked_array([], pa.large_string())] * len(names), range(0))
    with file.open() as stream:
        stream.read(sum(map(len, lines[:header_end])))
        if separator == " ":
            return Cells(names, *_read_words(stream, len(names), top + 2))
        cells = Cells(names, *_read_cells(stream, separator, len(names), top + 2), separator == ";")
    _refuse_swallowed_rows(cells, separator)
    return cells


def _refuse_swallowed_rows(cells: Cells, separator: str) -> None:
    """A quote that opens a cell by mistake takes in the rows up to the next one."""
    assert cells.row_numbers is not None
    for column in cells.columns:
        if not any(b"\n" in bytes(chunk.buffers()[2] or b"") for chunk in column.chunks):
            continue
        breaks = pc.count_substring_regex(column, r"\n[^\r\n]").to_numpy()
        # Prose has a space after the separator.
        marks = pc.count_substring_regex(column, f"[{separator}]([^ ]|$)").to_numpy()
        if (is_rows := (breaks > 0) & (marks >= breaks * (len(cells.names) - 1) * 0.75)).any():
            row = cells.row_numbers[is_rows.argmax()]
            raise ValueError(f'in row {row} a " opens a cell that takes in the rows after it')


def _ragged(number: int, text: str, width: int) -> ValueError:
    return ValueError(f"row {number} does not have {width} cells like the others: {text[:80]}")


def _read_cells(stream: pa.NativeFile, separator: str, width: int, first_row: int) -> Body:
    names, skipped, faults = list(map(str, range(width))), [], []

    def on_ragged(row: csv.InvalidRow) -> str:
        if row.text.replace(separator, "").strip() and not row.text.startswith(COMMENT):
            faults.append(_ragged(first_row + row.number - 1, row.text, width))
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    # One thread, or the rows would have no numbers.
    reading = csv.ReadOptions(column_names=names, block_size=SAMPLE_BYTES, use_threads=False)
    parsing = csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_ragged
    )
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()))
    try:
        table = csv.read_csv(stream, reading, parsing, as_text)
    except pa.ArrowInvalid as error:
        raise (faults or [error])[0] from None
    stop = first_row + len(table) + len(skipped)
    numbers = np.delete(np.arange(first_row, stop), skipped) if skipped else range(first_row, stop)
    return table.columns, numbers


def _read_words(stream: pa.NativeFile, width: int, first_row: int) -> Body:
    """Cells between runs of spaces."""
    parsing = csv.ParseOptions(delimiter="\x1f", quote_char=False, ignore_empty_lines=False)
    as_text = csv.ConvertOptions(column_types={"line": pa.large_string()})
    lines = trimmed(csv.read_csv(stream, csv.ReadOptions(column_names=["line"]), parsing, as_text)["line"])
    is_row = pc.invert(pc.starts_with(lines, COMMENT)).fill_null(False)
    lines, numbers = lines.filter(is_row), first_row + np.flatnonzero(is_row.to_numpy())
    words = pc.utf8_split_whitespace(lines)
    if (row := pc.index(pc.equal(pc.list_value_length(words), width), False).as_py()) >= 0:
        raise _ragged(numbers[row], lines[row].as_py(), width)
    return [pc.utf8_trim(pc.list_element(words, place), '"') for place in range(width)], numbers
