"""From the text in a column to its numbers or truth values: float64, with NaN for none."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "--", "?", ".")
FALSE, TRUE = ("0", "0.0", "false", "f", "no", "n"), ("1", "1.0", "true", "t", "yes", "y")
_IN_DOUBT = "may have decimals or thousands. Add --set decimal=point or --set decimal=comma"
# A mark that cannot be one of thousands, or two marks.
_BEYOND_DOUBT = r"\d[.,](\d\d?|\d{4,})(\D|$)|(^|\D)(0\d*|\d{4,})?[.,]\d|\d[.,]\d+[.,]\d"
HEAD = 2000  # the rows that are looked at first


class CellError(ValueError):
    """Its message goes on from the cell, as in "is not a number"."""

    def __init__(self, fault: str, is_faulty: np.ndarray, share_that_fits: float = 1) -> None:
        super().__init__(fault)
        self.row, self.share_that_fits = int(np.argmax(is_faulty)), share_that_fits

    @classmethod
    def unless(cls, fits: pa.ChunkedArray, fault: str) -> "CellError":
        """`fits` is null where a cell is blank."""
        return cls(fault, ~fits.fill_null(True).to_numpy(), pc.mean(fits).as_py())


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def any_match(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not is_list(column.type):
        return column.cast(pa.large_string())
    opening, comma, closing, nothing = pa.array(["[", ", ", "]", ""], pa.large_string())
    items = pc.binary_join(column.cast(pa.large_list(pa.large_string())), comma)
    return pc.binary_join_element_wise(opening, items, closing, nothing)


def folded(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Equal whatever the letter case, and however accents are composed."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.utf8_normalize(text, "NFKD")
    return pc.utf8_lower(text)


def without_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """For measurements. In a name or an id, NA may be meant."""
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(MISSING)), None, text)


def are_truth_words(words: Iterable[str]) -> bool:
    """T, F and N are not: single letters must be of one pair."""
    lowered = set(map(str.casefold, words))
    return lowered <= {*FALSE, *TRUE} and not (lowered & {"t", "f"} and lowered & {"y", "n"})


def as_booleans(column: pa.ChunkedArray) -> np.ndarray:
    text = pc.utf8_lower(without_missing(as_text(column)))
    place = pc.index_in(text, pa.array(FALSE + TRUE))
    if place.null_count > text.null_count:
        fits = pc.if_else(text.is_null(), None, place.is_valid())
        raise CellError.unless(fits, "is neither true nor false. Mend it")
    return pc.greater_equal(place, len(FALSE)).cast(pa.float64()).to_numpy()


def _number_pattern(point: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})"
    return rf"^(?i)[+-]?(({whole}([{point}]\d*)?|[{point}]\d+)(e[+-]?\d+)?|inf(inity)?)$"


def _readings(column: pa.ChunkedArray) -> dict[str, np.ndarray]:
    """By the mark of thousands, for each that all the cells fit."""
    text = without_missing(as_text(column))
    bare = pc.replace_substring_regex(text, r"^\((.*\d.*)\)$|^−(.*)$|^(.*\d)-$", r"-\1\2\3")
    bare = pc.replace_substring_regex(bare, r"[\p{Zs}'’](\d{3})\b", r"\1")
    bare = pc.replace_substring_regex(bare, r"\p{Zs}*[\p{Sc}%]\p{Zs}*", "")
    divisor = np.where(pc.ends_with(text, "%").fill_null(False).to_numpy(), 100, 1)
    readings, errors = {}, []
    for point, group in (".,", ",."):
        fits = pc.match_substring_regex(bare, _number_pattern(point, group))
        if pc.all(fits, min_count=0).as_py():
            digits = pc.replace_substring(pc.replace_substring(bare, group, ""), point, ".")
            readings[group] = digits.cast(pa.float64()).to_numpy() / divisor
        else:
            errors.append(CellError.unless(fits, "is not a number. Mend it, or leave it blank"))
    if not readings:
        raise max(errors, key=lambda error: error.share_that_fits)
    return readings


def has_mark(column: pa.ChunkedArray, mark: str) -> bool:
    return column.type == pa.large_string() and bool(pc.any(pc.match_substring(column, mark)).as_py())


def is_in_doubt(column: pa.ChunkedArray) -> bool:
    """Whether each of its points or commas may mark thousands as well as decimals."""
    head = column[:HEAD]
    has_marks = has_mark(head, ".") or has_mark(column, ".") or has_mark(column, ",")
    return has_marks and not (any_match(head, _BEYOND_DOUBT) or any_match(column, _BEYOND_DOUBT))


def thousands_mark(column: pa.ChunkedArray) -> str | None:
    """The one that goes with the column's numbers beyond doubt, if any: beside 0.5 it is the comma."""
    if has_mark(column, ".") or has_mark(column, ","):
        with suppress(CellError):
            mark, *others = _readings(column)
            return None if others else mark
    return None


def common_thousands_mark(columns: Iterable[pa.ChunkedArray]) -> str | None:
    """That of a table, if its columns show one and agree."""
    shown: set[str] = set()
    for column in columns:
        # Once decimal points are shown, a column without commas can hardly add to that.
        if "," not in shown or has_mark(column[:HEAD], ","):
            shown.update(thousands_mark(column[:HEAD]) or ())
    return shown.pop() if len(shown) == 1 else None


def as_numbers(column: pa.ChunkedArray, thousands: str | None = None) -> np.ndarray:
    """The column as a whole decides between decimal point and decimal comma, and failing that `thousands`."""
    if thousands != "." or column.type != pa.large_string():
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return column.cast(pa.float64(), safe=False).to_numpy()
    readings = _readings(column)
    first, *others = [readings[thousands]] if thousands in readings else readings.values()
    if others and (differ := np.nan_to_num(first) != np.nan_to_num(others[0])).any():
        raise CellError(_IN_DOUBT, differ)
    return first


def refuse_points_in_doubt(column: pa.ChunkedArray, has_semicolons: bool) -> None:
    """1.234 has decimals, unless the file comes from where it may not, or no smaller number has any."""
    is_grouped = pc.match_substring_regex(column, r"\d\.\d{3}")
    is_mixed = len(pc.unique(column.filter(is_grouped))) >= 10 and any_match(column, r"^-?\d{2,3}$")
    if pc.any(is_grouped).as_py() and (has_semicolons or is_mixed):
        raise CellError(_IN_DOUBT, is_grouped.fill_null(False).to_numpy())


def as_finite_numbers(column: pa.ChunkedArray, thousands: str | None = None) -> np.ndarray:
    numbers = as_numbers(column, thousands)
    if (too_large := abs(numbers) > 1e100).any():
        raise CellError("is infinite or next to it. Mend it, or leave it blank", too_large)
    return numbers
