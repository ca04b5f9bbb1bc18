"""What each column of the nodes holds, and its encoding. A fitted column is plain data, stored in the run."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from pydantic import BaseModel, Field

from vecformer_cli.core import shell_word, some_of
from vecformer_cli.datasets.graphs import Matrix
from vecformer_cli.datasets.tabular.splits import PART_OF_WORD
from vecformer_cli.tables import Table
from vecformer_cli.tables.cells import (
    HEAD,
    CellError,
    are_truth_words,
    as_booleans,
    as_finite_numbers,
    folded,
    has_mark,
    is_list,
    thousands_mark,
    without_missing,
)
from vecformer_cli.tables.dates import Order, are_serial_dates, as_days, date_order
from vecformer_cli.tables.vectors import as_vectors, holds_vectors

log = logging.getLogger(__name__)

Kind = Literal["number", "boolean", "date"]

SKEWED, QUANTILES, MOST_DEVIATIONS = 2, 101, 8
MOST_CATEGORIES, FEWEST_PER_CATEGORY = 1000, 3
MOSTLY = 0.9  # a column with this share of numbers or dates is one with slips in it
DAYS_PER_YEAR = 365.2425
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|idx|uuid))$|[a-z](Id|ID)$")
_DATE_NAME = re.compile(
    r"(?i:(^|[\W_])(date|datum|dob|born|joined|created|updated)($|[\W_])|_(at|on)$)|[a-z]Date$"
)
_OR_LEAVE_OUT = ". Or add --set missing=WORD, or name the column in --categorical or --ignore"


class Quantity(BaseModel):
    """Standardised, or if skewed replaced by its rank. A blank becomes the mean, and is flagged."""

    name: str
    kind: Kind
    order: Order | None = None  # of day and month
    # Its mark, where that is not the table's. None is from runs that took 1.567 for decimals in any table.
    thousands: str | None = ""
    mean: float = 0
    deviation: float = 1
    quantiles: list[float] = []
    has_blanks: bool = False
    has_seasons: bool = False

    def values(self, table: Table, place: int, fix: str = "") -> np.ndarray:
        if self.thousands:
            table = replace(table, thousands=self.thousands)
        elif self.thousands is None and not (table.has_semicolons or has_mark(table.columns[place], ",")):
            table = replace(table, thousands=",")
        parsers = {"number": as_finite_numbers, "boolean": as_booleans}
        return table.parsed(place, parsers.get(self.kind, partial(as_days, order=self.order)), fix)

    def fit(self, values: np.ndarray) -> "Quantity":
        known = values[~np.isnan(values)]
        self.has_blanks = len(known) < len(values)
        self.has_seasons = bool(self.kind == "date" and np.ptp(known) > 2 * DAYS_PER_YEAR)
        standard = (known - known.mean()) / (known.std() or 1)
        if max(abs((standard**3).mean()), abs(standard).max() / 4) > SKEWED and len(np.unique(known)) > 2:
            self.quantiles = np.quantile(known, np.linspace(0, 1, QUANTILES)).tolist()
        known = self._ranked(known)
        self.mean, self.deviation = float(known.mean()), float(known.std() or 1)
        return self

    def _ranked(self, values: np.ndarray) -> np.ndarray:
        if not self.quantiles:
            return values
        from sklearn.preprocessing import QuantileTransformer  # slow to import

        # Fitted to its own quantiles, it is the transformer that they came from.
        ranks = QuantileTransformer(n_quantiles=QUANTILES).fit(np.array(self.quantiles)[:, None])
        return ranks.transform(values[:, None])[:, 0]

    def encode(self, table: Table, place: int) -> Matrix:
        values = self.values(table, place)
        is_blank = np.isnan(values)
        _warn_of_new_blanks(self, is_blank)
        parts = [
            ((self._ranked(values) - self.mean) / self.deviation).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        ]
        parts += [is_blank] * self.has_blanks
        if self.has_seasons:
            parts += [wave(2 * np.pi * values / DAYS_PER_YEAR) for wave in (np.sin, np.cos)]
        return np.nan_to_num(np.stack(parts, 1)).astype(np.float32)

    def __str__(self) -> str:
        notes = {
            "skewed, so ranked": self.quantiles,
            "with blanks": self.has_blanks,
            "with its season": self.has_seasons,
        }
        return ", ".join([self.kind, *(note for note, applies in notes.items() if applies)])


class Vector(BaseModel):
    """Numbers in one cell, each standardised. A blank becomes the mean, and is flagged."""

    name: str
    kind: Literal["vector"] = "vector"
    means: list[float]
    deviations: list[float]
    has_blanks: bool

    def encode(self, table: Table, place: int) -> Matrix:
        values = table.parsed(place, partial(as_vectors, width=len(self.means)))
        is_blank = np.isnan(values).all(1)
        _warn_of_new_blanks(self, is_blank)
        standard = ((values - self.means) / self.deviations).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        return np.nan_to_num(np.column_stack([standard, *[is_blank] * self.has_blanks])).astype(np.float32)

    def __str__(self) -> str:
        return f"vector of {len(self.means):,} numbers{', with blanks' * self.has_blanks}"


def _warn_of_new_blanks(column: Quantity | Vector, is_blank: np.ndarray) -> None:
    if is_blank.any() and not column.has_blanks:
        log.warning(
            "'%s' has %s blanks, and had none in training. They count as its mean.",
            column.name,
            f"{is_blank.sum():,}",
        )


class Category(BaseModel):
    """One-hot, in any letter case. A blank is a category, and rare and unseen ones share the last column."""

    name: str
    kind: Literal["category"] = "category"
    categories: list[str]
    rare: list[str]  # the first of them
    drops_periods: bool = False  # at the end of a value

    @property
    def has_rare(self) -> bool:
        return bool(self.rare)

    def encode(self, table: Table, place: int) -> Matrix:
        words = _words(table, place, self.drops_periods)
        codes = pc.index_in(words, pa.array(self.categories, pa.large_string()))
        unseen = set(pc.unique(words.filter(codes.is_null())).to_pylist()) - set(self.rare)
        if unseen and len(self.rare) < MOST_CATEGORIES:
            log.warning(
                "'%s' has values that training never saw: %s.",
                self.name,
                some_of(sorted(word or "blank" for word in unseen), 5),
            )
        rows = np.flatnonzero(codes.is_valid().to_numpy() | self.has_rare)
        columns = codes.fill_null(len(self.categories)).to_numpy()[rows]
        shape = len(words), len(self.categories) + self.has_rare
        return sp.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)

    def __str__(self) -> str:
        return f"category, {len(self.categories):,} values{' and the rare ones as one' * self.has_rare}"


Column = Annotated[Quantity | Vector | Category, Field(discriminator="kind")]


def _words(table: Table, place: int, drops_periods: bool = True) -> pa.ChunkedArray:
    """pandas writes a whole number as 7.0 once its column has a blank."""
    words = folded(table.text(place))
    if drops_periods and pc.any(pc.ends_with(words, ".")).as_py():
        words = pc.replace_substring_regex(words, r"([^.])\.$", r"\1")
    return pc.replace_substring_regex(words, r"^(\d+)\.0$", r"\1").fill_null("")


def fit_column(table: Table, place: int, *, is_category: bool, dates: Order | None) -> Column | str:
    """The column's encoding, or why it is left out."""
    fit = partial(_fit, place=place, is_category=is_category, dates=dates)
    # The blanks of added nodes must not make a feature of a constant or an identifier.
    if (listed := table.listed()) is not table and isinstance(reason := fit(listed), str):
        return reason
    return fit(table)


def _fit(table: Table, place: int, is_category: bool, dates: Order | None) -> Column | str:
    name, column = table.names[place], table.columns[place]
    if place not in table.named_places():
        return "it has no name"
    if name.endswith(":IGNORE"):
        return "its header says so"
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        is_vector = is_list(column.type) and len(lists := column.drop_null()) and holds_vectors(lists)
        if not is_vector:
            return "it holds no plain values"
        if not is_category:
            return _fit_vector(table, place)
    if is_category:
        return _fit_category(table, place)
    if not len(filled := without_missing(table.text(place)).drop_null()):
        return "it is blank"
    sample = filled.take(np.linspace(0, len(filled) - 1, min(len(filled), 1000), dtype=int))
    if pc.any(pc.match_substring_regex(sample, r"^0\d+$")).as_py():  # codes, as in 00501
        return _fit_category(table, place)
    if kind := _kind_of_quantity(name, filled, sample):
        return _fit_quantity(table, place, kind, dates)
    if holds_vectors(sample):
        return _fit_vector(table, place)
    if set(pc.unique(pc.utf8_lower(filled)).to_pylist()) <= PART_OF_WORD.keys():
        return f"it names a split; to use that, add --split {shell_word(name)}"
    return _fit_category(table, place)


def _kind_of_quantity(name: str, filled: pa.ChunkedArray, sample: pa.ChunkedArray) -> Kind | None:
    if _DATE_NAME.search(name) and are_serial_dates(filled):
        return "date"
    parsers: dict[Kind, Callable[[pa.ChunkedArray], np.ndarray]] = {
        "number": as_finite_numbers,
        "boolean": as_booleans,
        "date": as_days,
    }
    for kind, parse in parsers.items():
        try:
            parse(sample)
        except CellError as error:
            if kind == "boolean" or not (
                error.share_that_fits >= MOSTLY or (kind == "number" and _has_few_words(sample))
            ):
                continue
        if kind != "boolean" or are_truth_words(pc.unique(filled).to_pylist()):
            return kind
    return None


def _fit_quantity(table: Table, place: int, kind: Kind, dates: Order | None) -> Quantity | str:
    quantity = Quantity(name=table.names[place], kind=kind)
    cells = (table if table.whole is None else table.whole).columns[place]
    if kind == "date":
        quantity.order = date_order(cells) or dates
    elif kind == "number" and (table.thousands != "," or has_mark(cells, ",")):
        own = thousands_mark(cells if has_mark(cells, ",") else cells[:HEAD])
        quantity.thousands = own if own and own != table.thousands else ""
    values = quantity.values(table, place, _OR_LEAVE_OUT)
    return _why_useless(quantity.name, values, kind) or quantity.fit(values)


def _fit_vector(table: Table, place: int) -> Vector | str:
    values = np.ma.masked_invalid(table.parsed(place, as_vectors, ". Or name the column in --ignore"), False)
    deviations = values.std(0).filled(0)
    if not deviations.any():
        return "it is constant"
    return Vector(
        name=table.names[place],
        means=values.mean(0).filled(0).tolist(),
        deviations=np.where(deviations, deviations, 1).tolist(),
        has_blanks=np.ma.getmaskarray(values).all(1).any(),
    )


def _has_few_words(sample: pa.ChunkedArray) -> bool:
    """Beside many numbers, as where "unknown" stands for a blank."""
    are_words = pc.invert(pc.match_substring_regex(distinct := pc.unique(sample), r"\d"))
    return 0 < are_words.true_count <= 3 and pc.match_substring_regex(distinct, r"^[-\d.,]+$").true_count > 20


def _why_useless(name: str, values: np.ndarray, kind: str) -> str | None:
    distinct = np.unique(values)
    if len(distinct) == 1:
        return "it is constant"
    if kind == "number" and len(distinct) == len(values) and (values == values.round()).all():
        counts_rows = len(values) > 10 and np.ptp(values) == len(values) - 1
        if counts_rows or _ID_NAME.search(name):
            return "it is an identifier"
    return None


def _fit_category(table: Table, place: int) -> Category | str:
    words = _words(table, place)
    counts = words.value_counts()
    counts = pa.table(counts.flatten(), ["word", "count"]).sort_by(
        [("count", "descending"), ("word", "ascending")]
    )
    if len(counts) == 1:
        return "it is constant"
    common = counts.filter(pc.field("count") >= FEWEST_PER_CATEGORY)[:MOST_CATEGORIES]
    filled = len(table) - table.columns[place].null_count
    covered = pc.sum(common.filter(pc.field("word") != "")["count"], min_count=0).as_py()
    is_prose = pc.mean(pc.count_substring(counts["word"], " ")).as_py() >= 3
    if covered < filled / (2 if is_prose else 10):
        return "it is free text" if is_prose else "it is an identifier, with hardly a repeat"
    return Category(
        name=table.names[place],
        categories=common["word"].to_pylist(),
        rare=counts["word"][len(common) :][:MOST_CATEGORIES].to_pylist(),
        drops_periods=True,
    )
