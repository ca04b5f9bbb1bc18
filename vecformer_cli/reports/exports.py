"""A comparison as CSV, Markdown and LaTeX. In each, names and messages stay text."""

import csv
import io
import re
import string

from vecformer_cli.files import as_no_formula
from vecformer_cli.reports.comparison import all_columns, held_out_splits, remarks, rows, title
from vecformer_cli.runs.results import Comparison

_CSV_FIELDS = (
    "name",
    "budget",
    "params",
    "input_params",
    "shape",
    "valid",
    "mean",
    "std",
    "leader",
    "difference",
)
_CSV_LAST = ("seconds_per_epoch", "seconds", "memory_mb", "error", "is_rule")


def as_csv(comparison: Comparison) -> str:
    splits, text = held_out_splits(comparison), io.StringIO()
    about = {"positive": comparison.positive, "seeds": len(comparison.seeds), "folds": comparison.folds}
    lines: list[list[object]] = [
        ["dataset", "metric", *_CSV_FIELDS, "low", "high", *splits, *_CSV_LAST, *about]
    ]
    for entry in comparison.entries:
        lines.append(
            [
                *(comparison.dataset, comparison.metric),
                *(getattr(entry, field) for field in _CSV_FIELDS),
                *(entry.interval or (None, None)),
                *map(entry.held_out.get, splits),
                *(getattr(entry, field) for field in _CSV_LAST),
                *about.values(),
            ]
        )
    csv.writer(text).writerows(
        [as_no_formula(cell) if isinstance(cell, str) else cell for cell in line] for line in lines
    )
    return text.getvalue()


def _markdown(text: str) -> str:
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    one_line = " ".join(text.split())
    return re.sub(
        r"[&<>\\`*_\[\]|$~#!@]|:(?=//)", lambda found: entities.get(found[0], f"\\{found[0]}"), one_line
    )


def as_markdown(comparison: Comparison) -> str:
    columns = all_columns(comparison)
    header, *body = (f"| {' | '.join(map(_markdown, cells))} |" for cells in (columns, *rows(columns)))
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
    columns = all_columns(comparison)
    header, *body = (
        " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\" for cells in (columns, *rows(columns))
    )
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
