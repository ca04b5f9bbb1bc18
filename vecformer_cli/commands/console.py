"""Results go to stdout. Progress, notes and errors go to stderr."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

from vecformer_cli.core import printable, shell_word
from vecformer_cli.reports.scores import describe

if TYPE_CHECKING:
    from vecformer_cli.runs.results import Result

QUIET_SECONDS = 30  # between progress lines in the log of many runs, each of which also gets a line


class _Console(Console):
    """Its own styles and cursor moves are the only control codes that it sends."""

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=printable(segment.text))


stdout, stderr = _Console(), _Console(stderr=True)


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


def print_json(content: dict[str, Any]) -> None:
    """Its `notes` are for the person too, who may not see where the JSON goes."""
    print(json.dumps(content))
    for text in content.get("notes", ()):
        note(text)


def print_file(summary: dict[str, Any], as_json: bool, text: str, next_command: str) -> None:
    """For a command that wrote the file `summary["out"]`. `next_command` may hold {out}."""
    if as_json:
        print_json(summary | {"out": str(summary["out"])})
    else:
        stdout.out(f"{text}\n\nFile: {summary['out']}", highlight=False)
    note(f"Next: {next_command.replace('{out}', shell_word(summary['out']))}")


def print_result(result: Result, *, as_json: bool, next_command: str, per_class: bool = False) -> None:
    """`next_command` may hold {run}."""
    if as_json:
        print_json(result.as_json())
    else:
        for part in describe(result, per_class=per_class):
            stdout.print(part)
        stdout.out(f"\nRun: {result.run}", highlight=False)
    note(f"Next: {next_command.replace('{run}', shell_word(result.run))}")
