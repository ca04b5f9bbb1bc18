"""Results go to stdout. Progress, notes and errors go to stderr."""

import json
import logging
from collections.abc import Iterable
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from vecformer_cli.core import printable, shell_word
from vecformer_cli.reports.scores import Part, result_parts, table
from vecformer_cli.runs.results import Result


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


def print_outcome(content: dict[str, Any], as_json: bool, parts: Iterable[Part], place: str) -> None:
    """The JSON, or else the parts and then the `place` of the output, unwrapped so that it can be copied."""
    if as_json:
        print_json(content)
        return
    for part in filter(None, parts):
        stdout.print(Text(part) if isinstance(part, str) else table(*part))
        stdout.line()
    stdout.out(place, highlight=False)


def print_file(summary: dict[str, Any], as_json: bool, text: str, next_command: str) -> None:
    """For a command that wrote the file `summary["out"]`. `next_command` may hold {out}."""
    out = str(summary["out"])
    print_outcome(summary | {"out": out}, as_json, [], f"{text}\n\nFile: {out}")
    note(f"Next: {next_command.replace('{out}', shell_word(out))}")


def print_result(result: Result, as_json: bool, next_command: str, *, per_class: bool = False) -> None:
    """`next_command` may hold {run}."""
    print_outcome(result.as_json(), as_json, result_parts(result, per_class=per_class), f"Run: {result.run}")
    note(f"Next: {next_command.replace('{run}', shell_word(result.run))}")
