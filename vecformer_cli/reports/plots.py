"""Plots as SVG text."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from textwrap import fill
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "vecformer",  # the same figure gives the same text
    "text.parse_math": False,  # a $ in a name is only a $
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
MOST_LABELS = 10  # that have a colour of their own
_MARKERS = "os^Dv<>P"


class Line(NamedTuple):
    label: str  # lines with one label share a colour and a legend entry
    x: Sequence[float]
    y: Sequence[float]
    errors: Sequence[float] | None = None


def _as_svg(draw: Callable[[Axes], list[tuple[str, Any]]]) -> str:
    """`draw` returns the legend's labels and their marks."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        figure = Figure(figsize=(5.6, 3.2), layout="constrained")
        labels, marks = zip(*draw(figure.subplots()), strict=True)
        figure.legend(marks, [fill(label, 32) for label in labels], loc="outside right upper", frameon=False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def line_plot(
    lines: Sequence[Line],
    labels: Sequence[str],
    x_name: str,
    y_name: str,
    *,
    sizes: bool = False,
    ticks: Sequence[str] = (),
) -> str:
    """`labels` fixes each label's colour across plots. x is a parameter count with `sizes`, and a place among
    any `ticks`."""

    def draw(axes: Axes) -> list[tuple[str, Any]]:
        marks = {}
        for label, x, y, errors in lines:
            index = labels.index(label)
            marker = _marker(index) if len(x) <= 20 else None
            style = {"color": f"C{index}", "marker": marker, "markersize": 4, "linewidth": 1, "alpha": 0.85}
            marks[label] = axes.errorbar(x, y, errors, capsize=2, **style)[0]  # type: ignore[arg-type]
        axes.set(xlabel=x_name, ylabel=y_name)
        axes.grid(alpha=0.25)
        counts = [value for line in lines for value in line.x]
        if ticks:
            axes.set_xticks(range(len(ticks)), ticks)
        elif sizes and max(counts) > 4 * min(counts) > 0:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_minor_locator(NullLocator())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if sizes:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return list(marks.items())

    return _as_svg(draw)


def bar_plot(heights: Mapping[str, Mapping[str, float]], y_name: str) -> str:
    """`heights` is by label and then by group."""
    groups = list(dict.fromkeys(group for row in heights.values() for group in row))
    width = 0.8 / len(heights)

    def draw(axes: Axes) -> list[tuple[str, Any]]:
        marks = []
        for index, (label, row) in enumerate(heights.items()):
            places = [groups.index(group) - 0.4 + (index + 0.5) * width for group in row]
            marks.append((label, bars := axes.bar(places, list(row.values()), width)))
            axes.bar_label(bars, fmt="%.3f")
        axes.set_xticks(range(len(groups)), groups)
        axes.set(ylabel=y_name)
        return marks

    return _as_svg(draw)


def scatter_plot(groups: Sequence[tuple[str, np.ndarray]]) -> str:
    """Each group's points, as rows of two coordinates without a unit."""

    def draw(axes: Axes) -> list[tuple[str, Any]]:
        axes.set(xticks=[], yticks=[])
        return [
            (label, axes.plot(*points.T, _marker(index), markersize=3, markeredgewidth=0)[0])
            for index, (label, points) in enumerate(groups)
        ]

    return _as_svg(draw)
