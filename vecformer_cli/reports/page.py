"""The HTML page of a run or a comparison: one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import jinja2

from vecformer_cli.models.budget import spell_budget
from vecformer_cli.reports import comparison as tables
from vecformer_cli.reports.plots import Line, line_plot
from vecformer_cli.reports.scores import result_tables, summary_lines
from vecformer_cli.training.result import Comparison, Trace


class Plot(NamedTuple):
    svg: str
    caption: str


class Section(NamedTuple):
    heading: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[tuple[Iterable[str], Iterable[Iterable[str]]]] = ()  # header, rows
    plots: Sequence[Plot] = ()


def _render(title: str, lead: str, sections: Iterable[Section]) -> str:
    template = (files(__package__) / "page.html").read_text(encoding="utf-8")
    return jinja2.Template(template, autoescape=True).render(title=title, lead=lead, sections=sections)


def run_page(trace: Trace, settings: Mapping[str, Mapping[str, Any]]) -> str:
    result = trace.result
    lead, *stages = summary_lines(result)
    values = [
        (f"{section}.{key}", str(value))
        for section, options in settings.items()
        for key, value in options.items()
    ]
    early = [plot for stage, history in trace.histories.items() for plot in _other_figures(stage, history)]
    sections = [
        Section(
            "Scores", [*filter(None, [result.verdict]), *stages], list(result_tables(result, per_class=True))
        ),
        Section("Training", plots=[*early, *_training_plots({result.model: [trace]}, [result.model])]),
        Section("Settings", tables=[(("setting", "value"), values)]),
    ]
    return _render(f"{result.model} on {Path(result.dataset).name}", lead, sections)


def comparison_page(comparison: Comparison, traces: Mapping[str, Trace]) -> str:
    """`traces` has each run by its folder's name."""
    columns, finished = tables.all_columns(comparison), [entry for entry in comparison.models if entry.runs]
    names = list(dict.fromkeys(entry.name for entry in finished))
    by_size = []
    for name in names:
        points = sorted(
            (entry.params, entry.mean, entry.std or 0) for entry in finished if entry.name == name
        )
        by_size.append(Line(name, *zip(*points, strict=True)))
    sizes = line_plot(by_size, names, "parameters", f"test {comparison.metric}", sizes=True)
    sections = [
        Section(
            "Results", [comparison.method, *tables.failures(comparison)], [(columns, tables.rows(columns))]
        ),
        Section("Score against size", plots=[Plot(sizes, "Mean and standard deviation over the seeds.")]),
    ]
    for budget in dict.fromkeys(entry.budget for entry in finished):
        runs = {
            entry.name: [traces[run] for run in entry.runs] for entry in finished if entry.budget == budget
        }
        heading = f"Training at {spell_budget(budget)} parameters" if budget else "Training"
        sections.append(Section(heading, plots=list(_training_plots(runs, names))))
    return _render(tables.title(comparison), comparison.verdict, sections)


def _curve(label: str, history: Sequence[Mapping[str, Any]], key: str) -> Line:
    records = [record for record in history if key in record]
    return Line(label, [record["epoch"] for record in records], [record[key] for record in records])


def _training_plots(runs: Mapping[str, Sequence[Trace]], names: Sequence[str]) -> Iterator[Plot]:
    """The last stage's curves, a line per run, and the smoothing by layer, a line per model."""
    histories = [
        (name, history)
        for name, traces in runs.items()
        for trace in traces
        if (history := trace.last_history)
    ]
    for key in dict.fromkeys(key for _, history in histories for key in history[0]):
        if key == "loss" or key.startswith("valid_"):
            lines = [_curve(name, history, key) for name, history in histories]
            what = "training loss" if key == "loss" else key.replace("valid_", "validation ")
            yield Plot(
                line_plot(lines, names, "epoch", what), f"The {what} in the last stage, one line per run."
            )
    lines = []
    for name, traces in runs.items():
        depths = zip(*(trace.result.smoothing for trace in traces), strict=False)  # tuning may vary them
        if by_layer := [mean(layer) for layer in depths]:
            lines.append(Line(name, range(len(by_layer)), by_layer))
    if lines:
        yield Plot(
            line_plot(lines, names, "layer (0 is the input layer)", "mean average distance"),
            "Over-smoothing: the mean cosine distance between the nodes of a graph. At 0 they are all alike.",
        )


def _other_figures(stage: str, history: Sequence[Mapping[str, Any]]) -> Iterator[Plot]:
    """What an objective logs besides its total: for stage 1, each loss and the codes in use."""
    for ending, what in (("_loss", "loss"), ("_codes_used", "codes in use")):
        keys = {
            key.removesuffix(ending): key for record in history[:1] for key in record if key.endswith(ending)
        }
        if keys:
            lines = [_curve(label, history, key) for label, key in keys.items()]
            yield Plot(line_plot(lines, list(keys), "epoch", what), f"The {stage} stage: {what}.")
