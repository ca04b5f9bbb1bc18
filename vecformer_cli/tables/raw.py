"""What the readers of all formats share."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

log = logging.getLogger(__name__)

SAMPLE_ROWS = 200  # in which the header is looked for

RowNumbers = Sequence[int] | np.ndarray


class Cells(NamedTuple):
    """A table as its file has it."""

    names: Sequence[Any]
    columns: Sequence[pa.ChunkedArray]
    row_numbers: RowNumbers | None = None  # in a sheet or a text; otherwise they count from 1
    has_semicolons: bool = False
    exact: frozenset[str] = frozenset()


def trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return column
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    if pc.any(pc.starts_with(text, "'")).as_py():  # what kept a cell from being a formula
        text = pc.replace_substring_regex(text, r"^'(\s*[=@+-])", r"\1")
    is_blank = pc.equal(text, "")
    return pc.if_else(is_blank, None, text) if pc.any(is_blank).as_py() else text


def note_titles(path: Path, rows_above: int) -> None:
    if rows_above:
        log.info("%s: the table starts in row %d.", path, rows_above + 1)
