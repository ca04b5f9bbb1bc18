"""A comparison as CSV, Markdown and LaTeX. In each, names and messages stay text."""

import csv
import io
import re
import string
from operator import attrgetter
from typing import Any

from vecformer_cli.files import as_no_formula
from vecformer_cli.reports.comparison import all_cells, held_out_splits, remarks, title
from vecformer_cli.runs.results import Comparison

_SIZES = ("name", "budget", "params", "input_params", "shape")
_SCORES = ("valid", "mean", "std", "leader", "difference")
_LAST = ("seconds_per_epoch", "seconds", "memory_mb", "error", "is_rule")


def as_csv(comparison: Comparison) -> str:
    splits, text = held_out_splits(comparison), io.StringIO()
    about = {"positive": comparison.positive, "seeds": len(comparison.seeds), "folds": comparison.folds}
    lines: list[list[Any]] = [
        ["dataset", "metric", *_SIZES, *_SCORES, "low", "high", *splits, *_LAST, *about]
    ]
    for entry in comparison.entries:
        first, last = attrgetter(*_SIZES, *_SCORES)(entry), attrgetter(*_LAST)(entry)
        further = *(entry.interval or (None, None)), *map(entry.held_out.get, splits)
        lines.append([comparison.dataset, comparison.metric, *first, *further, *last, *about.values()])
    for line in lines:
        csv.writer(text).writerow(as_no_formula(cell) if isinstance(cell, str) else cell for cell in line)
    return text.getvalue()


def _markdown(text: str) -> str:
    entities, special = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}, r"[&<>\\`*_\[\]|$~#!@]|:(?=//)"
    return re.sub(special, lambda found: entities.get(found[0], f"\\{found[0]}"), " ".join(text.split()))


def as_markdown(comparison: Comparison) -> str:
    columns, rows = all_cells(comparison)
    header, *body = (f"| {' | '.join(map(_markdown, cells))} |" for cells in (columns, *rows))
    table = "\n".join([header, "|---|" + "--:|" * (len(columns) - 1), *body])
    notes = map(_markdown, (comparison.verdict, *remarks(comparison)))
    return "\n\n".join([f"# {_markdown(title(comparison))}", table, *notes]) + "\n"


_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # or they would join the \\ before them
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "×": r"$\times$"},
        **dict.fromkeys(string.whitespace, " "),
    }
)


def as_latex(comparison: Comparison) -> str:
    columns, rows = all_cells(comparison)
    header, *body = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in (columns, *rows))
    caption = " ".join([f"{title(comparison)}.", comparison.verdict, *remarks(comparison)])
    lines = [
        r"% Needs \usepackage{booktabs} and \usepackage{graphicx}.",
        r"\begin{table}",
        rf"\caption{{{caption.translate(_LATEX)}}}",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
