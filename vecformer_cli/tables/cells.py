"""From the text in a column to its numbers or truth values: float64, with NaN for none."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "--", "?", ".")
FALSE, TRUE = ("0", "0.0", "false", "f", "no", "n"), ("1", "1.0", "true", "t", "yes", "y")
_IN_DOUBT = "may have decimals or thousands. Save the column without separators, or with more decimals"


class CellError(ValueError):
    """Its message goes on from the cell, as in "is not a number"."""

    def __init__(self, fault: str, is_faulty: np.ndarray, share_that_fits: float = 1) -> None:
        super().__init__(fault)
        self.row, self.share_that_fits = int(np.argmax(is_faulty)), share_that_fits

    @classmethod
    def unless(cls, fits: pa.ChunkedArray, fault: str) -> "CellError":
        """`fits` is null where a cell is blank."""
        return cls(fault, ~fits.fill_null(True).to_numpy(), pc.mean(fits).as_py())


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.large_string())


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
        raise CellError.unless(
            pc.if_else(text.is_null(), None, place.is_valid()), "is neither true nor false. Mend it"
        )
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


def thousands_mark(column: pa.ChunkedArray) -> str | None:
    """The one that the column uses beyond doubt, if any."""
    if column.type != pa.large_string() or not pc.any(pc.match_substring_regex(column, r",|\..*\.")).as_py():
        return None
    mark, *others = _readings(column)
    return mark if not others and pc.any(pc.match_substring(column, mark)).as_py() else None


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


def refuse_points_in_doubt(column: pa.ChunkedArray) -> None:
    """For a file with semicolons, which comes from where 1.234 may be a thousand and more."""
    is_grouped = pc.match_substring_regex(column, r"^-?[1-9]\d{0,2}\.\d{3}$")
    is_other = pc.and_not(pc.match_substring_regex(column, r"\d\.\d"), is_grouped)
    if pc.any(is_grouped).as_py() and not pc.any(pc.or_(is_other, pc.match_substring(column, ","))).as_py():
        raise CellError(_IN_DOUBT, is_grouped.fill_null(False).to_numpy())


def as_finite_numbers(column: pa.ChunkedArray, thousands: str | None = None) -> np.ndarray:
    numbers = as_numbers(column, thousands)
    if (too_large := abs(numbers) > 1e100).any():
        raise CellError("is infinite or next to it. Mend it, or leave it blank", too_large)
    return numbers
