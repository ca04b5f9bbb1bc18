"""From cells that each hold a list of numbers to a matrix: float64, with NaN for none."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vecformer_cli.tables.cells import CellError, as_finite_numbers, is_list, without_missing

_NUMBER = r"([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|null|none)"
_WRAPPING = r"np\.\w+\(|(array|tensor)\(|,\s*dtype=.*"
_IN_BRACKETS = rf"(?i)^[\[{{(]+\s*(({_NUMBER}|\.\.\.|…)[\s,;)]*)+[\]}})]+$"
_BARE = rf"(?i)^{_NUMBER}([\s,;|]+{_NUMBER})+$"


def holds_vectors(sample: pa.ChunkedArray) -> bool:
    """Lists of whole numbers that differ in length are tags. Without brackets, a few may be a code."""
    if not is_list(sample.type):
        text = pc.replace_substring_regex(sample, _WRAPPING, "")
        in_brackets, bare = (
            pc.mean(pc.match_substring_regex(text, shape)).as_py() > 0.5 for shape in (_IN_BRACKETS, _BARE)
        )
        if not (in_brackets or bare):
            return False
    lists = _lists(sample)
    lengths = pc.list_value_length(lists).to_numpy()
    are_alike = np.mean(lengths == np.median(lengths)) > 0.9
    if is_list(sample.type):
        kind = sample.type.value_type
        return pa.types.is_floating(kind) or (are_alike and pa.types.is_integer(kind))
    has_decimals = pc.mean(pc.match_substring_regex(pc.list_flatten(lists), r"^[+-]?\d*\.\d*(e|E|$)")).as_py()
    if in_brackets:
        return bool(are_alike or has_decimals)
    return are_alike and (has_decimals > 0.5 or np.median(lengths) >= 8)


def _lists(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_list(column.type):
        return column
    text = without_missing(column.cast(pa.large_string()))
    if pc.any(pc.match_substring(text, "(")).as_py():
        text = pc.replace_substring(pc.replace_substring_regex(text, _WRAPPING, ""), ")", "")
    for mark in ",;|":
        text = pc.replace_substring(text, mark, " ")
    text = pc.utf8_trim(text, "[]{}( \t\r\n")
    return pc.utf8_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))


def as_vectors(column: pa.ChunkedArray, width: int | None = None) -> np.ndarray:
    """`width` is by default that of most cells."""
    lists = _lists(column)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    items, rows = pc.list_flatten(lists), np.arange(len(column)).repeat(lengths)

    def in_row_of(item: int, fault: str) -> CellError:
        return CellError(fault, np.arange(len(column)) == rows[item])

    if items.type == pa.large_string() and (item := pc.index(items, "...").as_py()) >= 0:
        raise in_row_of(item, "was cut short in printing. Save the vectors as lists, with tolist()")
    width = width or int(np.bincount(lengths[lengths > 0]).argmax())
    if (is_odd := (lengths > 0) & (lengths != width)).any():
        raise CellError(f"is not a vector of {width:,} numbers. Mend it, or leave it blank", is_odd)
    vectors = np.full((len(column), width), np.nan)
    try:
        vectors[lengths > 0] = as_finite_numbers(items).reshape(-1, width)
    except CellError as error:
        raise in_row_of(error.row, f"holds '{items[error.row]}', which {error}") from error
    return vectors
