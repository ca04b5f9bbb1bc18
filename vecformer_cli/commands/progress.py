"""Training progress: a live bar in a terminal, plain lines in a log."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from vecformer_cli.commands.console import note, stderr
from vecformer_cli.core import Stage
from vecformer_cli.settings.request import OnEpoch

LINE_EVERY = 10  # epochs
LONGEST_SILENCE = 30  # seconds
QUIET_SECONDS = 30  # between lines in the log of many runs, each of which also gets a line


@contextmanager
def show_progress(quiet_seconds: float = 0) -> Iterator[OnEpoch]:
    """Yields the function to call after each epoch. In a log, lines are at least `quiet_seconds` apart."""
    if not stderr.is_terminal:
        yield _line_printer(quiet_seconds)
        return
    bars: dict[str, TaskID] = {}
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(16),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[status]}", markup=False),
    )
    with Progress(*columns, console=stderr, refresh_per_second=4) as progress:

        def update(record: Mapping[str, Any], stage: Stage) -> None:
            name = record["stage"]
            if name not in bars:
                bars[name] = progress.add_task(name, total=stage.epochs, status="")
            elif record["epoch"] == 1:  # the next run of a comparison
                progress.reset(bars[name], total=stage.epochs, status="")
            brief = {key: value for key, value in record.items() if key == "loss" or key.startswith("valid_")}
            progress.update(bars[name], completed=record["epoch"], status=_describe(brief))

        yield update


def _line_printer(quiet_seconds: float) -> OnEpoch:
    last = time.monotonic()

    def print_line(record: Mapping[str, Any], stage: Stage) -> None:
        nonlocal last
        epoch, silence = record["epoch"], time.monotonic() - last
        is_due = epoch in (1, stage.epochs) or epoch % LINE_EVERY == 0 or silence > LONGEST_SILENCE
        if is_due and silence >= quiet_seconds:
            note(f"{record['stage']} {epoch}/{stage.epochs}  {_describe(record)}")
            last = time.monotonic()

    return print_line


def _describe(record: Mapping[str, Any]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in record.items() if isinstance(value, float))
