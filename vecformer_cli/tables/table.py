"""A table whose cells are still as the user wrote them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vecformer_cli.core import VecformerError, did_you_mean, plain, some_of
from vecformer_cli.tables.cells import as_numbers, as_text


@dataclass(frozen=True)
class Table:
    source: str  # what messages call it
    names: list[str]
    columns: list[pa.ChunkedArray]  # blank cells are null

    def __len__(self) -> int:
        return len(self.columns[0])

    def find(self, *names: str) -> int | None:
        """The place of the first of `names` that is here, spelt exactly or else loosely."""
        for name in names:
            for spelling in (str.strip, plain):
                places = [place for place, own in enumerate(self.names) if spelling(own) == spelling(name)]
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

    def filled_text(self, place: int) -> pa.ChunkedArray:
        """For a column that names things, so that no cell may be blank."""
        text = self.text(place)
        if text.null_count:
            row = pc.index(text.is_null(), True).as_py() + 1
            raise VecformerError(
                f"{self.source}: '{self.names[place]}' is blank in data row {row}. Fill it, or drop the row."
            )
        return text

    def numbers(self, place: int) -> np.ndarray:
        """NaN where a cell is blank."""
        try:
            return as_numbers(self.columns[place])
        except ValueError as error:
            raise VecformerError(f"{self.source}, column '{self.names[place]}': {error}.") from error

    def without_header(self) -> Table:
        """For a file whose first row turns out to be data."""
        columns = [
            pa.chunked_array([pa.array([name or None], pa.large_string()), *self.text(place).chunks])
            for place, name in enumerate(self.names)
        ]
        return Table(self.source, [f"column {place + 1}" for place in range(len(columns))], columns)
