"""A result as tables for the terminal. Names go in as Text, so that none is read as markup."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from vecformer_cli.training.result import Result


def table(header: Iterable[str], rows: Iterable[Iterable[str]], *, numbers: bool = True) -> Table:
    """The first column names the rows."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        result.add_column(Text(title), justify="right" if index and numbers else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(cell if cell.isprintable() else repr(cell)) for cell in row))
    return result


def _score_table(title: str, scores: Mapping[str, Mapping[str, float]]) -> Table:
    columns = list(dict.fromkeys(name for row in scores.values() for name in row))
    return table(
        [title, *columns],
        ([name, *(_number(row.get(column)) for column in columns)] for name, row in scores.items()),
    )


def _number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def describe(result: Result, *, per_class: bool = False) -> Iterator[RenderableType]:
    yield Text(f"{result.model} on {result.dataset}, {result.params:,} parameters")
    for name, stage in result.stages.items():
        yield Text(
            f"{name}: {stage['epochs']} epochs of {stage['seconds_per_epoch']:.3f} s, "
            f"keeping epoch {stage['best_epoch']}"
        )
    yield Text()
    if "train" in result.metrics:  # pretraining's many figures, of one split
        yield table(
            ["last epoch", ""], ([name, f"{value:.4g}"] for name, value in result.metrics["train"].items())
        )
    else:
        yield _score_table("split", result.metrics)
    for split, scores in result.per_class.items() if per_class else ():
        if split != "valid":
            yield Text()
            yield _score_table(f"{split}: class", scores)
    if any(split.endswith("-unseen") for split in result.metrics):
        yield Text("\nThe -unseen rows are those with no copy among the training nodes.")
