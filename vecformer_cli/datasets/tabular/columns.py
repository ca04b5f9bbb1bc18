"""What each column of the nodes holds, and its encoding. A fitted column is plain data, stored in the run."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from pydantic import BaseModel, Field

from vecformer_cli.core import shell_word, some_of
from vecformer_cli.datasets.graphs import Matrix
from vecformer_cli.datasets.tabular.splits import PART_OF_WORD
from vecformer_cli.tables import Table, cells
from vecformer_cli.tables.cells import CellError, any_match, as_booleans, as_finite_numbers, has_mark
from vecformer_cli.tables.dates import Order, are_serial_dates, as_days, date_order
from vecformer_cli.tables.vectors import as_vectors, holds_vectors

log = logging.getLogger(__name__)

Kind = Literal["number", "boolean", "date"]
_PARSERS: dict[Kind, Callable] = {"number": as_finite_numbers, "boolean": as_booleans, "date": as_days}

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

    def read(self, table: Table, place: int, fix: str = "") -> np.ndarray:
        if self.thousands:
            table = replace(table, thousands=self.thousands)
        elif self.thousands is None and not (table.has_semicolons or has_mark(table.columns[place], ",")):
            table = replace(table, thousands=",")
        parse = partial(as_days, order=self.order) if self.kind == "date" else _PARSERS[self.kind]
        return table.parsed(place, parse, fix)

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
        """From 0 to 1, as by scikit-learn's QuantileTransformer: ties get the middle of their ranks."""
        if not self.quantiles:
            return values
        steps = np.linspace(0, 1, QUANTILES)
        marks = np.percentile(self.quantiles, steps * 100)  # the same but for rounding, which decides ties
        ranks = (np.interp(values, marks, steps) - np.interp(-values, -marks[::-1], -steps[::-1])) / 2
        return np.select([values == marks[0], values == marks[-1]], [0, 1], ranks)

    def encode(self, values: np.ndarray) -> Matrix:
        standard = (self._ranked(values) - self.mean) / self.deviation
        seasons = (wave(2 * np.pi * values / DAYS_PER_YEAR) for wave in (np.sin, np.cos))
        return _block(self, standard, np.isnan(values), *(seasons if self.has_seasons else ()))

    def __str__(self) -> str:
        notes = ", skewed, so ranked" * bool(self.quantiles) + ", with blanks" * self.has_blanks
        return self.kind + notes + ", with its season" * self.has_seasons


class Vector(BaseModel):
    """Numbers in one cell, each standardised. A blank becomes the mean, and is flagged."""

    name: str
    kind: Literal["vector"] = "vector"
    means: list[float]
    deviations: list[float]
    has_blanks: bool

    def read(self, table: Table, place: int) -> np.ndarray:
        return table.parsed(place, partial(as_vectors, width=len(self.means)))

    def encode(self, values: np.ndarray) -> Matrix:
        return _block(self, (values - self.means) / self.deviations, np.isnan(values).all(1))

    def __str__(self) -> str:
        return f"vector of {len(self.means):,} numbers{', with blanks' * self.has_blanks}"


def _block(column: Quantity | Vector, standard: np.ndarray, is_blank: np.ndarray, *more: Any) -> Matrix:
    if is_blank.any() and not column.has_blanks:
        found = f"'{column.name}' has {is_blank.sum():,} blanks"
        log.warning("%s, and had none in training. They count as its mean.", found)
    parts = [standard.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS), *[is_blank] * column.has_blanks, *more]
    return np.nan_to_num(np.column_stack(parts)).astype(np.float32)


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

    def read(self, table: Table, place: int) -> pa.ChunkedArray:
        return _words(table, place, self.drops_periods)

    def encode(self, words: pa.ChunkedArray) -> Matrix:
        codes = pc.index_in(words, pa.array(self.categories, pa.large_string()))
        unseen = set(pc.unique(words.filter(codes.is_null())).to_pylist()) - set(self.rare)
        if unseen and len(self.rare) < MOST_CATEGORIES:
            shown = some_of(sorted(word or "blank" for word in unseen), 5)
            log.warning("'%s' has values that training never saw: %s.", self.name, shown)
        rows = np.flatnonzero(codes.is_valid().to_numpy() | self.has_rare)
        columns = codes.fill_null(len(self.categories)).to_numpy()[rows]
        shape = len(words), len(self.categories) + self.has_rare
        return sp.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)

    def __str__(self) -> str:
        return f"category, {len(self.categories):,} values{' and the rare ones as one' * self.has_rare}"


Column = Annotated[Quantity | Vector | Category, Field(discriminator="kind")]
Fit = (
    tuple[Column, Any] | str
)  # a column's encoding and what that reads from the table, or why it is left out


def _words(table: Table, place: int, drops_periods: bool = True) -> pa.ChunkedArray:
    """pandas writes a whole number as 7.0 once its column has a blank."""
    words = cells.folded(table.text(place))
    if drops_periods and pc.any(pc.ends_with(words, ".")).as_py():
        words = pc.replace_substring_regex(words, r"([^.])\.$", r"\1")
    return pc.replace_substring_regex(words, r"^(\d+)\.0$", r"\1").fill_null("")


def fit_column(table: Table, place: int, *, is_category: bool, dates: Order | None) -> Fit:
    fit = partial(_fit, place=place, is_category=is_category, dates=dates)
    # The blanks of added nodes must not make a feature of a constant or an identifier.
    if (listed := table.listed()) is not table and isinstance(reason := fit(listed), str):
        return reason
    return fit(table)


def _fit(table: Table, place: int, is_category: bool, dates: Order | None) -> Fit:
    name, column = table.names[place], table.columns[place]
    if place not in table.named_places():
        return "it has no name"
    if name.endswith(":IGNORE"):
        return "its header says so"
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        is_vector = cells.is_list(column.type) and len(lists := column.drop_null()) and holds_vectors(lists)
        if not is_vector:
            return "it holds no plain values"
        if not is_category:
            return _fit_vector(table, place)
    if is_category:
        return _fit_category(table, place)
    if not len(filled := cells.without_missing(table.text(place)).drop_null()):
        return "it is blank"
    sample = filled.take(np.linspace(0, len(filled) - 1, min(len(filled), 1000), dtype=int))
    if any_match(sample, r"^0\d+$"):  # codes, as in 00501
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
    for kind, parse in _PARSERS.items():
        try:
            parse(sample)
        except CellError as error:
            has_slips = error.share_that_fits >= MOSTLY or (kind == "number" and _has_few_words(sample))
            if kind == "boolean" or not has_slips:
                continue
        if kind != "boolean" or cells.are_truth_words(pc.unique(filled).to_pylist()):
            return kind
    return None


def _fit_quantity(table: Table, place: int, kind: Kind, dates: Order | None) -> Fit:
    quantity = Quantity(name=table.names[place], kind=kind)
    column = (table if table.whole is None else table.whole).columns[place]
    if kind == "date":
        quantity.order = date_order(column) or dates
    elif kind == "number" and (table.thousands != "," or has_mark(column, ",")):
        own = cells.thousands_mark(column if has_mark(column, ",") else column[: cells.HEAD])
        quantity.thousands = own if own and own != table.thousands else ""
    values = quantity.read(table, place, _OR_LEAVE_OUT)
    distinct = np.unique(values)
    if len(distinct) == 1:
        return "it is constant"
    if kind == "number" and len(distinct) == len(values) and (values == values.round()).all():
        counts_rows = len(values) > 10 and np.ptp(values) == len(values) - 1
        if counts_rows or _ID_NAME.search(quantity.name):
            return "it is an identifier"
    return quantity.fit(values), values


def _fit_vector(table: Table, place: int) -> Fit:
    values = np.ma.masked_invalid(table.parsed(place, as_vectors, ". Or name the column in --ignore"), False)
    deviations = values.std(0).filled(0)
    if not deviations.any():
        return "it is constant"
    means, deviations = values.mean(0).filled(0).tolist(), np.where(deviations, deviations, 1).tolist()
    name, has_blanks = table.names[place], np.ma.getmaskarray(values).all(1).any()
    return Vector(name=name, means=means, deviations=deviations, has_blanks=has_blanks), values.data


def _has_few_words(sample: pa.ChunkedArray) -> bool:
    """Beside many numbers, as where "unknown" stands for a blank."""
    are_words = pc.invert(pc.match_substring_regex(distinct := pc.unique(sample), r"\d"))
    return 0 < are_words.true_count <= 3 and pc.match_substring_regex(distinct, r"^[-\d.,]+$").true_count > 20


def _fit_category(table: Table, place: int) -> Fit:
    words = _words(table, place)
    counts = pa.table(words.value_counts().flatten(), ["word", "count"])
    counts = counts.sort_by([("count", "descending"), ("word", "ascending")])
    if len(counts) == 1:
        return "it is constant"
    common = counts.filter(pc.field("count") >= FEWEST_PER_CATEGORY)[:MOST_CATEGORIES]
    filled = len(table) - table.columns[place].null_count
    covered = pc.sum(common.filter(pc.field("word") != "")["count"], min_count=0).as_py()
    is_prose = pc.mean(pc.count_substring(counts["word"], " ")).as_py() >= 3
    if covered < filled / (2 if is_prose else 10):
        return "it is free text" if is_prose else "it is an identifier, with hardly a repeat"
    categories, rare = common["word"].to_pylist(), counts["word"][len(common) :][:MOST_CATEGORIES].to_pylist()
    return Category(name=table.names[place], categories=categories, rare=rare, drops_periods=True), words
