"""Training progress: a live bar in a terminal, plain lines in a log."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from vecformer_cli.core import Stage

LINE_EVERY = 10  # epochs
LONGEST_SILENCE = 30  # seconds

Record = Mapping[str, Any]


@contextmanager
def show_progress(console: Console, quiet_seconds: float = 0) -> Iterator[Callable[[Record, Stage], None]]:
    """Yields the function to call after each epoch. In a log, lines are at least `quiet_seconds` apart."""
    if not console.is_terminal:
        yield _line_printer(console, quiet_seconds)
        return
    bars: dict[str, TaskID] = {}
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(16),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[status]}", markup=False),
    )
    with Progress(*columns, console=console, refresh_per_second=4) as progress:

        def update(record: Record, stage: Stage) -> None:
            name = record["stage"]
            if name not in bars:
                bars[name] = progress.add_task(name, total=stage.epochs, status="")
            elif record["epoch"] == 1:  # the next run of a comparison
                progress.reset(bars[name], total=stage.epochs, status="")
            brief = {key: value for key, value in record.items() if key == "loss" or key.startswith("valid_")}
            progress.update(bars[name], completed=record["epoch"], status=_describe(brief))

        yield update


def _line_printer(console: Console, quiet_seconds: float) -> Callable[[Record, Stage], None]:
    last = time.monotonic()

    def print_line(record: Record, stage: Stage) -> None:
        nonlocal last
        epoch = record["epoch"]
        is_due = (
            epoch in (1, stage.epochs) or epoch % LINE_EVERY == 0 or time.monotonic() - last > LONGEST_SILENCE
        )
        if is_due and time.monotonic() - last >= quiet_seconds:
            console.out(f"{record['stage']} {epoch}/{stage.epochs}  {_describe(record)}", highlight=False)
            last = time.monotonic()

    return print_line


def _describe(record: Record) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in record.items() if isinstance(value, float))
