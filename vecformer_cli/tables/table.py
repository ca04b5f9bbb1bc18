"""A table whose cells are still as the user wrote them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vecformer_cli.core import VecformerError, did_you_mean, plain, some_of
from vecformer_cli.tables import cells
from vecformer_cli.tables.cells import CellError, as_finite_numbers, as_numbers, as_text

ADDED = 0  # the row number of a node that is in no row of the file
_NO_NAME = re.compile(r"|Unnamed: \d+|__index_level_0__")
# As in Neo4j's age:int and person:ID(People).
_TYPE = re.compile(
    r"(?<=.):(id|label|int|long|short|byte|float|double|boolean|char|string|(local)?date(time)?)"
    r"(\[\]|\(.*\))?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Table:
    source: str  # what messages call it
    names: list[str]
    columns: list[pa.ChunkedArray]  # blank cells are null
    row_numbers: Sequence[int] | np.ndarray
    may_lack_header: bool = False  # so that `names` are its first row
    has_semicolons: bool = False
    thousands: str | None = None  # the mark, for columns that leave it in doubt
    exact: frozenset[str] = frozenset()  # the columns that a workbook holds as numbers, so beyond doubt
    whole: Table | None = None  # of which these are some rows

    def __len__(self) -> int:
        return len(self.columns[0])

    def named_places(self) -> list[int]:
        """Without the column in which pandas or R only counts the rows."""
        return [place for place, name in enumerate(self.names) if not _NO_NAME.fullmatch(name)]

    def find(self, *names: str) -> int | None:
        """The place of the first of `names` that is here, spelt exactly or else loosely."""
        for name in names:
            # A name of punctuation alone has no loose spelling.
            for spelt in (
                (str.strip, plain, lambda name: plain(_TYPE.sub("", name))) if plain(name) else (str,)
            ):
                wanted = spelt(name)
                places = [place for place, own in enumerate(self.names) if spelt(own) == wanted]
                if len(places) > 1:
                    raise VecformerError(f"{self.source} has {len(places)} columns '{name}'. Rename them.")
                if places:
                    return places[0]
        return None

    def place(self, *names: str) -> int:
        if (place := self.find(*names)) is None:
            raise VecformerError(
                f"{self.source} has no column '{names[0]}'.{did_you_mean(names[0], self.names)} "
                f"Its columns: {some_of(self.names)}."
            )
        return place

    def text(self, place: int) -> pa.ChunkedArray:
        return as_text(self.columns[place])

    def fault(self, row: int, cause: str) -> VecformerError:
        """`row` counts from 0 here, and is named as the user's editor would."""
        return VecformerError(f"{self.source}, row {self.row_numbers[row]}: {cause}.")

    def filled(self, place: int) -> pa.ChunkedArray:
        """A column that names things, so that no cell may be blank."""
        if (column := self.columns[place]).null_count:
            row = pc.index(column.is_null(), True).as_py()
            raise self.fault(row, f"'{self.names[place]}' is blank. Fill it in, or delete the row")
        return column

    def parsed(self, place: int, parse: Callable[..., np.ndarray], fix: str = "") -> np.ndarray:
        """With `as_numbers` or `as_finite_numbers`, the table settles what the column leaves in doubt."""
        column = self.columns[place]
        try:
            if parse in (as_numbers, as_finite_numbers) and cells.is_in_doubt(column):
                if mark := self._thousands_in(place):
                    return parse(column, mark)
                cells.refuse_points_in_doubt(column, self.has_semicolons)
            return parse(column)
        except CellError as error:
            cell = str(as_text(column[error.row :][:1])[0])
            cell = cell if len(cell) <= 60 else f"{cell[:57]}..."
            raise self.fault(error.row, f"'{cell}' in '{self.names[place]}' {error}{fix}") from error

    def _thousands_in(self, place: int) -> str | None:
        if self.names[place] in self.exact:
            return ","
        in_whole = None if self.whole is None else cells.thousands_mark(self.whole.columns[place])
        if mark := in_whole or self.thousands:
            return mark
        # Whatever made true fractions of the other columns would have done so here, were these decimals.
        has_fractions = self.exact or any(pa.types.is_floating(column.type) for column in self.columns)
        return "," if has_fractions and cells.has_mark(self.columns[place], ",") else None

    def numbers(self, place: int) -> np.ndarray:
        """NaN where a cell is blank."""
        return self.parsed(place, as_numbers)

    def take(self, rows: np.ndarray) -> Table:
        """These rows, given as places or as a mask. Their cells are read as in the whole table."""
        rows = np.arange(len(self))[rows]
        columns, numbers = [column.take(rows) for column in self.columns], np.asarray(self.row_numbers)[rows]
        whole = self if self.whole is None else self.whole
        return replace(self, columns=columns, row_numbers=numbers, whole=whole)

    def with_more_rows(self, place: int, ids: pa.Array) -> Table:
        """They have these ids, and are otherwise blank."""
        columns = [pa.chunked_array([*each.chunks, pa.nulls(len(ids), each.type)]) for each in self.columns]
        own = self.columns[place] if self.columns[place].type == ids.type else self.text(place)
        columns[place] = pa.chunked_array([*own.chunks, ids.cast(own.type)])
        return replace(self, columns=columns, row_numbers=np.r_[self.row_numbers, np.full(len(ids), ADDED)])

    def listed(self) -> Table:
        """Without the rows of `with_more_rows`."""
        if isinstance(self.row_numbers, range) or (is_listed := np.not_equal(self.row_numbers, ADDED)).all():
            return self
        return self.take(is_listed)

    def with_blanks(self, words: Sequence[str], places: Iterable[int]) -> Table:
        """With these words taken for blank cells in these columns."""
        columns, blank = list(self.columns), pa.array([word.lower() for word in words], pa.large_string())
        for place in places if words else ():
            if not pa.types.is_nested(columns[place].type):
                text = pc.replace_substring_regex(pc.utf8_lower(self.text(place)), r"\.0$", "")
                columns[place] = pc.if_else(pc.is_in(text, blank), None, columns[place])
        return replace(self, columns=columns)

    def without_header(self) -> Table:
        """For a file whose first row turns out to be data."""
        columns = [
            pa.chunked_array([pa.array([name or None], pa.large_string()), *self.text(place).chunks])
            for place, name in enumerate(self.names)
        ]
        names = [str(place + 1) for place in range(len(columns))]
        first, others = self.row_numbers[0] - 1 if len(self) else 1, self.row_numbers
        numbers = range(first, others.stop) if isinstance(others, range) else np.r_[first, others]
        return replace(self, names=names, columns=columns, row_numbers=numbers, may_lack_header=False)
