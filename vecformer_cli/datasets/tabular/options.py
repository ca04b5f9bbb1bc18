"""The settings of a graph in tables."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer

from vecformer_cli.core import Names
from vecformer_cli.datasets.in_memory import InMemory
from vecformer_cli.datasets.labels import LabelOptions
from vecformer_cli.tables.dates import Order

# Absolute, so that the run finds it from any folder.
File = Annotated[
    Any,
    BeforeValidator(
        lambda given: (
            given if isinstance(given, InMemory | None) else str(Path(given).expanduser().absolute())
        )
    ),
    PlainSerializer(lambda given: None if given is None else str(given)),
]


class TableOptions(LabelOptions):
    nodes: File = None
    edges: File = None
    features: File = None
    encoding: str | None = None  # of the tables that are text, if not UTF-8
    id: str | None = None
    label: Names = ()
    class_indices: bool = (
        False  # whether the labels number the classes from 0, with negative numbers for none
    )
    ignore: Names = ()
    environment: str | None = None
    categorical: Names = ()
    missing: Names = ()  # more words that mean a blank among the features
    dates: Order | None = None
    source: str | None = None
    target: str | None = None
    edge_header: bool | None = None
    weight: str | None = None
    directed: bool = False
    unknown_nodes: Literal["refuse", "drop"] = "refuse"
    feature_rows: Literal["table", "id"] | None = None
