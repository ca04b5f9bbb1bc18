"""A page's parts, and the page as HTML: one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2


class Plot(NamedTuple):
    svg: str
    caption: str


class Section(NamedTuple):
    heading: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[tuple[Iterable[str], Iterable[Iterable[str]]]] = ()  # header, rows
    plots: Sequence[Plot] = ()


def render(title: str, lead: str, sections: Iterable[Section]) -> str:
    template = (files(__package__) / "page.html").read_text(encoding="utf-8")
    return jinja2.Template(template, autoescape=True).render(title=title, lead=lead, sections=sections)
