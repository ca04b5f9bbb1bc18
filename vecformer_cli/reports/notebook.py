"""Results as HTML for a notebook's cell."""

from collections.abc import Iterable
from html import escape

from vecformer_cli.reports.comparison import all_cells, remarks, title
from vecformer_cli.reports.scores import Part, result_tables, summary_lines, tuning_cells
from vecformer_cli.runs.results import Comparison, Result, Tuning


def _html(*parts: Part) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return "".join(
        f"<p>{escape(part)}</p>"
        if isinstance(part, str)
        else f"<table>{row('th', part[0])}{''.join(row('td', cells) for cells in part[1])}</table>"
        for part in parts
        if part
    )


def of_result(result: Result) -> str:
    tables = result_tables(result, per_class=False)
    return _html(*summary_lines(result), *tables, *result.notes, result.verdict)


def of_comparison(comparison: Comparison) -> str:
    return _html(title(comparison), all_cells(comparison), *remarks(comparison), comparison.verdict)


def of_tuning(tuning: Tuning) -> str:
    return _html(tuning_cells(tuning), *tuning.notes)
