"""Results go to stdout. Progress, notes and errors go to stderr."""

from __future__ import annotations

import json
import logging
import shlex
from typing import TYPE_CHECKING, Any

from rich.console import Console

from vecformer_cli.reports.scores import describe

if TYPE_CHECKING:
    from vecformer_cli.training.result import Result

QUIET_SECONDS = 30  # between progress lines in the log of many runs, each of which also gets a line
stdout, stderr = Console(), Console(stderr=True)


def note(text: str, style: str | None = None) -> None:
    """Unwrapped and without markup, so that paths and commands can be copied."""
    stderr.out(text, style=style, highlight=False)


class NoteHandler(logging.Handler):
    """Says each thing once, though a comparison reads its data for every run."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._said:
            self._said.add(text)
            note(text, "yellow" if record.levelno >= logging.WARNING else None)


def print_json(content: object) -> None:
    print(json.dumps(content))


def print_file(summary: dict[str, Any], as_json: bool, text: str, next_command: str) -> None:
    """For a command that wrote the file `summary["out"]`. `next_command` may hold {out}."""
    if as_json:
        print_json(summary | {"out": str(summary["out"])})
    else:
        stdout.out(f"{text}\n\nFile: {summary['out']}", highlight=False)
    note(f"Next: {next_command.replace('{out}', shlex.quote(str(summary['out'])))}")


def print_result(result: Result, *, as_json: bool, next_command: str, per_class: bool = False) -> None:
    """`next_command` may hold {run}."""
    if as_json:
        print_json(result.as_json())
    else:
        for part in describe(result, per_class=per_class):
            stdout.print(part)
        stdout.out(f"\nRun: {result.run}", highlight=False)
    note(f"Next: {next_command.replace('{run}', shlex.quote(str(result.run)))}")
