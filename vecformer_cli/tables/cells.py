"""From the text in a column to its values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = pa.array(["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "--", "?", "."])


class AmbiguousError(ValueError):
    """The cells can be read in two ways."""


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.large_string())


def without_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """For measurements. In a name or an id, NA may be meant."""
    return pc.if_else(pc.is_in(pc.utf8_lower(text), MISSING), None, text)


def _number_pattern(point: str, group: str) -> str:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})"
    return rf"^(?i)[+-]?({whole}([{point}]\d*)?(e[+-]?\d+)?|inf(inity)?)$"


def as_numbers(column: pa.ChunkedArray) -> np.ndarray:
    """float64, with NaN for none. The column as a whole decides between decimal point and decimal comma."""
    try:
        return column.cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = without_missing(as_text(column))
    bare = pc.replace_substring_regex(text, r"^\((.*\d.*)\)$|^−(.*)$", r"-\1\2")
    bare = pc.replace_substring_regex(bare, r"(\d)[\p{Zs}'’](\d{3})", r"\1\2")
    bare = pc.replace_substring_regex(bare, r"\p{Zs}*[\p{Sc}%]\p{Zs}*", "")
    has_digit = pc.match_substring_regex(bare, r"(?i)\d|inf")
    readings, misfits = [], []
    for point, group in (".,", ",."):
        fits = pc.and_(has_digit, pc.match_substring_regex(bare, _number_pattern(point, group)))
        misfits.append(text.filter(pc.invert(fits)))
        if not len(misfits[-1]):
            digits = pc.replace_substring(pc.replace_substring(bare, group, ""), point, ".")
            readings.append(digits.cast(pa.float64()).to_numpy())
    if not readings:
        raise ValueError(f"'{min(misfits, key=len)[0]}' is not a number. Mend it, or leave the cell blank")
    if len(differ := np.flatnonzero(np.nan_to_num(readings[0]) != np.nan_to_num(readings[-1]))):
        raise AmbiguousError(
            f"'{text[differ[0]]}' may have decimals or thousands. Write a decimal point, and no separators"
        )
    return np.where(pc.ends_with(text, "%").fill_null(False).to_numpy(), readings[0] / 100, readings[0])
