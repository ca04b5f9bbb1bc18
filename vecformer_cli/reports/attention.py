"""Figures 1 and 7 of the VecFormer paper: how uneven attention is, and whether it follows the classes."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mean

import numpy as np

from vecformer_cli.reports.layout import Plot, Section
from vecformer_cli.reports.plots import MOST_LABELS, bar_plot, scatter_plot
from vecformer_cli.runs.results import Attention, Trace

FEWEST_POINTS, PERPLEXITY = 10, 30
EVEN = 1e-3  # below this spread, or this difference between nodes, a map would show only rounding
_SPREAD = (
    "The spread is the standard deviation of a node's attention weights over their mean, averaged over a "
    "sample of nodes. At 0 a node attends to all keys alike. The deviation alone shrinks with the keys' "
    "number."
)


def attention_section(runs: Mapping[str, Sequence[Trace]], where: str = "") -> Section:
    """Of those models that attend globally."""
    spreads, scores, rows, plots = {}, {}, [], list[Plot]()
    for name, traces in runs.items():
        if not (attentions := [trace.attention for trace in traces if trace.attention]):
            continue
        first, metric = attentions[0], traces[0].result.metric
        spreads[name] = {
            split: mean(each.spreads.get(split, np.nan) for each in attentions) for split in first.spreads
        }
        scores[name] = {split: mean(_score(trace, split) for trace in traces) for split in first.spreads}
        for split, spread in spreads[name].items():
            figures = f"{spread / first.keys:.2g}", f"{spread:.3f}", f"{scores[name][split]:.4f}"
            rows.append([name, split, f"{first.keys:,}", *figures])
        plots += _map(name, first, traces[0].outputs)
    if not rows:
        return Section("")
    if len(spreads) > 1:
        caption = "The spread of attention, as a mean over the seeds."
        by_spread = Plot(bar_plot(spreads, "spread of attention"), caption)
        plots = [by_spread, Plot(bar_plot(scores, metric), "The scores of the same runs."), *plots]
    header = ("model", "split", "keys", "deviation", "spread", metric)
    notes = [
        f"{name} attends to all keys alike, so its attention adds only a constant. Where labels give it "
        "little gradient, weight decay takes its weights to zero; the setting undecayed spares them."
        for name, by_split in spreads.items()
        if max(by_split.values()) < EVEN
    ]
    return Section(f"Attention{where}", [_SPREAD, *notes], [(header, rows)], plots)


def _score(trace: Trace, split: str) -> float:
    return trace.result.metrics.get(split, {}).get(trace.result.metric, np.nan)


def _map(model: str, attention: Attention, class_names: Sequence[str]) -> Iterator[Plot]:
    points = np.array(attention.points, np.float32)
    size = np.linalg.norm(points, axis=1).mean()
    if len(points) < FEWEST_POINTS or points.shape[1] < 2 or size * attention.keys**0.5 < EVEN:
        return
    from sklearn.manifold import TSNE  # slow to import

    embedded = TSNE(perplexity=min(PERPLEXITY, len(points) / 4), random_state=0).fit_transform(points / size)
    classes = np.array(attention.classes)
    commonest = np.sort(np.argsort(-np.bincount(classes), kind="stable")[: MOST_LABELS - 1])
    groups = [(class_names[number], embedded[classes == number]) for number in commonest]
    groups.append(("others", embedded[~np.isin(classes, commonest)]))
    yield Plot(
        scatter_plot([(name, members) for name, members in groups if len(members)]),
        f"{model}: t-SNE of the attention weights of {len(points):,} {attention.split} nodes, by true class.",
    )
