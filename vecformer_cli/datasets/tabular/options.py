"""The settings of a graph in tables."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer, field_validator

from vecformer_cli.core import Names
from vecformer_cli.datasets.in_memory import InMemory
from vecformer_cli.datasets.labels import LabelOptions
from vecformer_cli.tables.dates import Order


def _absolute(given: Any) -> Any:
    """So that the run finds it from any folder."""
    return given if isinstance(given, InMemory | None) else str(Path(given).expanduser().absolute())


File = Annotated[Any, BeforeValidator(_absolute), PlainSerializer(str, when_used="unless-none")]
Mark = Literal[".", ","] | None


class TableOptions(LabelOptions):
    nodes: File = None
    edges: File = None
    features: File = None
    encoding: str | None = None  # of the tables that are text, if not UTF-8
    id: str | None = None
    label: Names = ()
    class_indices: bool = False  # the labels number the classes from 0, with negative numbers for none
    ignore: Names = ()
    environment: str | None = None
    categorical: Names = ()
    missing: Names = ()  # more words that mean a blank among the features
    dates: Order | None = None
    decimal: Literal["point", "comma"] | None = None
    source: str | None = None
    target: str | None = None
    edge_header: bool | None = None
    weight: str | None = None
    directed: bool = False
    unknown_nodes: Literal["refuse", "drop", "add"] | None = None  # by default, add to labels alone
    feature_rows: Literal["table", "id"] | None = None
    # Training fills these in, for later tables.
    edge_columns: Names = ()  # the two ends first
    thousands: tuple[Mark, Mark] = (None, None)  # the marks that the nodes and the edges showed

    @property
    def is_from_a_run(self) -> bool:
        """A run hands on every setting, with those that other tables have no use for."""
        return {"dates", "missing", "unlabelled", "edge_header", "feature_rows"} <= self.model_fields_set

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        try:
            "a".encode("utf-8" if name is None else name)
        except LookupError:
            raise ValueError("it is no encoding of text. Give one such as cp1252 or utf-16") from None
        return name
