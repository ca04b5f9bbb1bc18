"""Runs that differ in one numeric setting, plotted against it.

For `codes` and `tokens`, those are figures 5 and 6 of the VecFormer paper.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple

from vecformer_cli.models.budget import SET_BY_BUDGET
from vecformer_cli.reports.layout import Plot, Section
from vecformer_cli.reports.plots import Line, line_plot
from vecformer_cli.reports.scores import metric_label
from vecformer_cli.runs.results import Trace

Numbers = tuple[float, ...]
ByName = dict[str, dict[str, Any]]  # settings by name and then by section
_NO_DIFFERENCE = ("seed", "tensorboard")


class Series(NamedTuple):
    """Runs that agree in everything but one setting and the seed."""

    label: str
    runs: dict[Numbers, list[Trace]]  # by that setting's value

    @property
    def first(self) -> Trace:
        return next(iter(self.runs.values()))[0]


def _by_name(trace: Trace) -> ByName:
    """One flag, such as --dropout, may set several sections."""
    values: ByName = defaultdict(dict, command={"": trace.result.is_only_pretrained})
    for section, options in trace.settings.items():
        for name in options.keys() - set(_NO_DIFFERENCE):
            values[name][section] = options[name]
    run = trace.settings["run"]
    if run["dataset"] == "tables" or Path(run["dataset"]).is_absolute():  # a name's data may follow the seed
        values["data"] = {"": trace.fingerprint[:8]}
    for name in SET_BY_BUDGET[run["grow"]] if run["params"] else ():
        values.pop(name, None)
    return values


def _numbers(values: Sequence[Any]) -> Numbers | None:
    """Sections that agree count once."""
    distinct = [value for place, value in enumerate(values) if value not in values[:place]]
    flat = [part for value in distinct for part in (value if isinstance(value, list) else [value])]
    return tuple(flat) if flat and all(type(part) in (int, float) for part in flat) else None


def find_series(traces: Sequence[Trace], name: str) -> list[Series]:
    groups: dict[str, list[tuple[Trace, ByName]]] = defaultdict(list)
    for trace in traces:
        if name in (settings := _by_name(trace)):
            others = sorted(item for item in settings.items() if item[0] != name)
            groups[str(others)].append((trace, settings))
    found = []
    for members in groups.values():
        values = [settings[name] for _, settings in members]
        varied = [part for part in values[0] if any(each.get(part) != values[0][part] for each in values)]
        runs = defaultdict(list)
        for trace, settings in members:
            if numbers := _numbers([settings[name].get(part) for part in varied]):
                runs[numbers].append(trace)
        if len(runs) > 1:
            found.append((dict(sorted(runs.items())), members[0][1]))
    return [Series(_label(runs, own, [other for _, other in found], name), runs) for runs, own in found]


def _label(runs: Mapping[Numbers, list[Trace]], own: ByName, everyones: list[ByName], varied: str) -> str:
    """The model and the data, and whatever else tells this series from others of those."""
    result = next(iter(runs.values()))[0].result
    basics = itemgetter("model", "dataset", "command")
    alike = [each for each in everyones if basics(each) == basics(own)]
    parts = [f"{result.model} on {Path(result.dataset).name}"]
    for name, values in sorted(own.items()):
        differing = (
            ",".join(map(str, value)) if isinstance(value, list) else str(value)
            for section, value in values.items()
            if any(other.get(name, {}).get(section) != value for other in alike)
        )
        if name != varied and (text := "/".join(dict.fromkeys(filter(None, differing)))):
            parts.append(f"{name} {text}")
    return ", ".join(parts)


def sweep_sections(traces: Sequence[Trace]) -> Iterator[Section]:
    settings = list(map(_by_name, traces))
    for name in sorted({name for each in settings for name in each if each[name] != settings[0].get(name)}):
        found = find_series(traces, name)
        plots = [_loss_plot(series, name) for series in found if series.first.result.is_only_pretrained]
        by_metric = defaultdict(list)
        for series in found:
            if (result := series.first.result).metric:
                by_metric[metric_label(result.metric, result.positive)].append(series)
        for metric, scored in by_metric.items():
            plots += (_score_plot(scored, name, metric, split) for split in ("valid", "test"))
        if plots:
            yield Section(f"Against {name}", plots=plots)


def _line(label: str, series: Series, values: list[Numbers], split: str, figure: str) -> Line:
    points = []
    for value, traces in series.runs.items():
        found = (trace.result.metrics.get(split, {}).get(figure) for trace in traces)
        if scores := [score for score in found if score is not None]:
            points.append((values.index(value), mean(scores), stdev(scores) if len(scores) > 1 else 0))
    return Line(label, *zip(*points, strict=True)) if points else Line(label, (), ())


def _plot(lines: list[Line], values: list[Numbers], x_name: str, y_name: str) -> str:
    ticks = ["x".join(f"{part:g}" for part in value) for value in values]
    return line_plot(lines, [line.label for line in lines], x_name, y_name, ticks=ticks)


def _loss_plot(series: Series, name: str) -> Plot:
    values, figures = list(series.runs), series.first.result.metrics["train"]
    lines = [
        _line(figure.removesuffix("loss").rstrip("_") or "total", series, values, "train", figure)
        for figure in figures
        if figure.endswith("loss")
    ]
    caption = f"{series.label}: the losses in the last epoch of pretraining, as mean and sd over the seeds."
    return Plot(_plot(lines, values, name, "loss"), caption)


def _score_plot(found: Sequence[Series], name: str, metric: str, split: str) -> Plot:
    values = sorted({value for series in found for value in series.runs})
    lines = [_line(series.label, series, values, split, series.first.result.metric) for series in found]
    advice = " Choose by this one." if split == "valid" else ""
    caption = f"The {split} {metric} against {name}, as mean and sd over the seeds.{advice}"
    return Plot(_plot(lines, values, name, f"{split} {metric}"), caption)
