"""Plots of what each epoch logged, and of the smoothing by layer."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mean
from typing import Any

from vecformer_cli.reports.layout import Plot
from vecformer_cli.reports.plots import Line, line_plot
from vecformer_cli.runs.results import Trace


def _curve(label: str, history: Sequence[Mapping[str, Any]], key: str) -> Line:
    records = [record for record in history if key in record]
    return Line(label, [record["epoch"] for record in records], [record[key] for record in records])


def training_plots(runs: Mapping[str, Sequence[Trace]], names: Sequence[str]) -> Iterator[Plot]:
    """The last stage's curves, a line per run, and the smoothing by layer, a line per model."""
    histories = [(name, each.last_history) for name in runs for each in runs[name] if each.last_history]
    for key in dict.fromkeys(key for _, history in histories for key in history[0]):
        if key == "loss" or key.startswith("valid_"):
            lines = [_curve(name, history, key) for name, history in histories]
            what = "training loss" if key == "loss" else key.replace("valid_", "validation ")
            caption = f"The {what} in the last stage, one line per run."
            yield Plot(line_plot(lines, names, "epoch", what), caption)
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


def stage_plots(stage: str, history: Sequence[Mapping[str, Any]]) -> Iterator[Plot]:
    """What an objective logs besides its total: for stage 1, each loss and the codes in use."""
    for ending, what in (("_loss", "loss"), ("_codes_used", "codes in use")):
        if keys := [key for record in history[:1] for key in record if key.endswith(ending)]:
            lines = [_curve(key.removesuffix(ending), history, key) for key in keys]
            labels = [line.label for line in lines]
            yield Plot(line_plot(lines, labels, "epoch", what), f"The {stage} stage: {what}.")
