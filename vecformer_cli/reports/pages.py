"""What the page of a run, of a comparison and of a folder of runs each show."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from vecformer_cli.core import some_of
from vecformer_cli.reports.attention import attention_section
from vecformer_cli.reports.comparison import all_cells, remarks, shown, title
from vecformer_cli.reports.curves import stage_plots, training_plots
from vecformer_cli.reports.layout import Plot, Section, render
from vecformer_cli.reports.plots import Line, line_plot
from vecformer_cli.reports.scores import metric_label, result_tables, summary_lines
from vecformer_cli.reports.sweeps import sweep_sections
from vecformer_cli.runs.results import Comparison, Trace
from vecformer_cli.settings.budget import spell_budget


def run_page(trace: Trace) -> str:
    result = trace.result
    lead, *stages = summary_lines(result)
    values = [(f"{part}.{key}", str(own[key])) for part, own in trace.settings.items() for key in own]
    notes = [*filter(None, [result.verdict]), *result.notes, *stages]
    early = [plot for stage, history in trace.histories.items() for plot in stage_plots(stage, history)]
    sections = [
        Section("Scores", notes, list(result_tables(result, per_class=True))),
        Section("Training", plots=[*early, *training_plots({result.model: [trace]}, [result.model])]),
        attention_section({result.model: [trace]}),
        Section("Settings", tables=[(("setting", "value"), values)]),
    ]
    return render(f"{result.model} on {Path(result.dataset).name}", lead, sections)


def comparison_page(comparison: Comparison, traces: Mapping[str, Trace]) -> str:
    """`traces` has each run by its folder's name."""
    finished = [entry for entry in comparison.models if entry.runs]
    names = list(dict.fromkeys(entry.name for entry in finished))
    by_size = []
    for name in names:
        points = sorted((each.params, each.mean, each.std or 0) for each in finished if each.name == name)
        by_size.append(Line(name, *zip(*points, strict=True)))
    metric = metric_label(comparison.metric, comparison.positive)
    sizes = line_plot(by_size, names, "parameters", f"test {metric}", sizes=True)
    sections = [
        Section("Results", remarks(comparison), [all_cells(comparison)]),
        Section("Score against size", plots=[Plot(sizes, "Mean and standard deviation over the seeds.")]),
    ]
    for budget in dict.fromkeys(entry.budget for entry in finished):
        runs = {each.name: [traces[run] for run in each.runs] for each in finished if each.budget == budget}
        size = f" at {spell_budget(budget)} parameters" if budget else ""
        sections.append(Section(f"Training{size}", plots=list(training_plots(runs, names))))
        sections.append(attention_section(runs, size))
    return render(title(comparison), comparison.verdict, sections)


def folder_page(name: str, traces: Mapping[str, Trace], left_out: Sequence[str]) -> str:
    """`traces` has each run by its folder's name, and `left_out` says why others are missing."""
    sweeps = list(sweep_sections(list(traces.values())))
    lead = f"{len(traces):,} finished run{'s' * (len(traces) > 1)}."
    if not sweeps:
        lead += " Runs that differ in one number, such as --codes or --tokens, would be plotted against it."
    scored = (split for trace in traces.values() for split in trace.result.metrics if split != "train")
    rows, splits = [], list(dict.fromkeys(["valid", "test", *scored]))
    for folder, trace in traces.items():
        result = trace.result
        scores = (result.metrics.get(split, {}).get(result.metric) for split in splits)
        data = Path(result.dataset).name + (f", fold {result.fold} of {result.folds}" if result.folds else "")
        metric = metric_label(result.metric, result.positive) or "-"
        rows.append([folder, result.model, data, f"{result.params:,}", metric, *map(shown, scores)])
    header = ("run", "model", "dataset", "params", "metric", *splits)
    if cut_short := [folder for folder, trace in traces.items() if trace.result.still_improving]:
        left_out = [*left_out, f"Still improving at their epoch limit: {some_of(cut_short)}."]
    return render(f"The runs in {name}", lead, [*sweeps, Section("Runs", left_out, [(header, rows)])])
