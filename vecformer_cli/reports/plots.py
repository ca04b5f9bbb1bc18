"""Line plots as SVG text."""

import io
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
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
_MARKERS = "os^Dv<>P"


class Line(NamedTuple):
    label: str  # lines with one label share a colour and a legend entry
    x: Sequence[float]
    y: Sequence[float]
    errors: Sequence[float] | None = None


def line_plot(
    lines: Sequence[Line], labels: Sequence[str], x_name: str, y_name: str, *, sizes: bool = False
) -> str:
    """`labels` fixes each label's colour across plots. With `sizes`, x is a parameter count."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        figure = Figure(figsize=(5.6, 3.2), layout="constrained")
        axes, handles = figure.subplots(), {}
        for label, x, y, errors in lines:
            index = labels.index(label)
            marker = _MARKERS[index % len(_MARKERS)] if len(x) <= 20 else None
            style = {"color": f"C{index}", "marker": marker, "markersize": 4, "linewidth": 1, "alpha": 0.85}
            handles[label] = axes.errorbar(x, y, errors, capsize=2, **style)[0]  # type: ignore[arg-type]
        axes.set(xlabel=x_name, ylabel=y_name)
        axes.grid(alpha=0.25)
        counts = [value for line in lines for value in line.x]
        if sizes and max(counts) > 4 * min(counts) > 0:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_minor_locator(NullLocator())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if sizes:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(handles.values(), handles.keys(), loc="outside right upper", frameon=False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
