"""From the dates in a column to days since 1970, with NaN for none."""

import re
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vecformer_cli.tables.cells import CellError, as_text, without_missing

Order = Literal["dmy", "mdy"]

SERIAL_OF_1970 = 25569
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = r"^(?P<first>[0-3]?\d)(?P<mark>[-/.])(?P<second>[0-3]?\d)[-/.](?:\d{4}|\d\d)(?:$|[ T,])"
_SHAPES = (
    r"^[12]\d{3}(-[01]\d$|[-/.][01]?\d[-/.][0-3]?\d($|[ T,]))",
    _YEAR_LAST,
    rf"(?i)^(\w+,? )?(\d\d?\w*[ -]{_MONTH}|{_MONTH}( \d\d?\w*)?),?[ -]\d\d",
)


def date_order(column: pa.ChunkedArray) -> Order | None:
    """Whether day or month comes first, if the cells show it."""
    parts = pc.extract_regex(as_text(column), _YEAR_LAST).drop_null()
    first, mark, second = (pc.struct_field(parts, name) for name in ("first", "mark", "second"))
    is_day = [pc.any(pc.greater(number.cast(pa.int8()), 12)).as_py() for number in (first, second)]
    if is_day[1]:
        return "mdy"
    return "dmy" if is_day[0] or pc.all(pc.equal(mark, ".")).as_py() else None


def are_serial_dates(text: pa.ChunkedArray) -> bool:
    """A spreadsheet's count of days, from 1927 to 2064."""
    return bool(pc.all(pc.match_substring_regex(text, r"^[1-5]\d{4}(\.\d+)?$")).as_py())


def as_days(column: pa.ChunkedArray, order: Order | None = None) -> np.ndarray:
    """`order` serves where the column does not show its own."""
    text = without_missing(as_text(column))
    if are_serial_dates(text):
        return text.cast(pa.float64()).to_numpy() - SERIAL_OF_1970
    fits = pc.match_substring_regex(text, "|".join(f"(?:{shape})" for shape in _SHAPES))
    if not pc.all(fits, min_count=0).as_py():
        raise CellError.unless(fits, "is not a date. Write it as 2024-03-31, or leave it blank")
    codes, distinct = pd.factorize(text.to_pandas())
    cells, order = pd.Series(distinct, dtype=object), date_order(text) or order

    def refuse(is_faulty: np.ndarray | pd.Series, fault: str) -> None:
        if is_faulty.any():
            raise CellError(fault, np.append(is_faulty, False)[codes])

    parts = cells.str.extract(_YEAR_LAST)
    first, second = parts["first"].astype(float), parts["second"].astype(float)
    is_in_doubt = (abs(first - second) > 0) & (order is None)
    refuse(is_in_doubt, "may have the day or the month first. Add --set dates=dmy or --set dates=mdy")
    is_short = cells.str.match(r"\d\d-\d\d-\d\d(?!\d)").to_numpy(bool)
    refuse(is_short, "may have the year first or last. Write its year in full")
    cells = cells.str.replace(r"^(\d\d?[-/.]\d\d?[-/.])(\d\d)(?!\d)", _with_century, regex=True)
    # With the year first, as 2024/03/04, the month is always next.
    cells = cells.str.replace(r"^(\d{4})[/.](\d+)[/.]", r"\1-\2-", regex=True)
    days = _since_1970(cells.where(first.isna()), "ISO8601")
    rest = np.isnan(days)
    days[rest] = _since_1970(cells[rest], "mixed", order)
    month = second if order == "dmy" else first
    refuse(np.isnan(days) | (month > 12), "is no date like the others. Mend it, or leave it blank")
    return np.append(days, np.nan)[codes]


def _with_century(date: re.Match[str]) -> str:
    return f"{date[1]}{20 if date[2] < '40' else 19}{date[2]}"


def _since_1970(cells: pd.Series, form: str, order: Order | None = None) -> np.ndarray:
    times = pd.to_datetime(cells, format=form, dayfirst=order == "dmy", utc=True, errors="coerce")
    return (times.to_numpy("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")
