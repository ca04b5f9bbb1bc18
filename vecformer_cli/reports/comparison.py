"""A comparison as columns of plain text, which the terminal, the page and the exports all show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from vecformer_cli.core import one_line
from vecformer_cli.reports.scores import metric_label, paragraphs, table
from vecformer_cli.runs.notes import form_for
from vecformer_cli.runs.results import Comparison, Entry
from vecformer_cli.settings.budget import spell_budget

Columns = dict[str, list[str]]

MISSING = "-"


def shown(value: float | None, form: str = "") -> str:
    """Without a `form`, as a score."""
    return MISSING if value is None else format(value, form or form_for(value))


def _score(entry: Entry) -> str:
    return shown(entry.mean) + ("" if entry.std is None else f" ± {entry.std:{form_for(entry.mean)}}")


def _difference(entry: Entry) -> str:
    if entry.leader:
        return "leader"
    form = f"+{form_for(entry.mean)}"
    ends = ", ".join(format(end, form.replace("4f", "3f")) for end in entry.interval or ())
    return shown(entry.difference, form) + (ends and f" [{ends}]")


def _input_share(entry: Entry) -> str:
    return shown(
        entry.input_params / entry.params if entry.params and entry.input_params is not None else None, ".0%"
    )


def _columns(comparison: Comparison, cells: Mapping[str, Callable[[Entry], str]]) -> Columns:
    names: dict[str, Callable[[Entry], str]] = {"model": lambda entry: entry.name}
    if len({entry.budget for entry in comparison.models}) > 1:
        names["budget"] = lambda entry: spell_budget(entry.budget) if entry.budget else "own"
    return {title: list(map(cell, comparison.entries)) for title, cell in {**names, **cells}.items()}


def held_out_splits(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(split for entry in comparison.models for split in entry.held_out))


def size_columns(comparison: Comparison) -> Columns:
    return _columns(
        comparison,
        {
            "params": lambda entry: shown(entry.params, ","),
            "width×layers": lambda entry: entry.shape or MISSING,
            "input layer": _input_share,
        },
    )


def score_columns(comparison: Comparison) -> Columns:
    cells = {
        "valid": lambda entry: shown(entry.valid),
        "test": _score,
        "difference [95%]": _difference,
    }
    return _columns(comparison, cells) | {
        split: [shown(entry.held_out.get(split)) for entry in comparison.entries]
        for split in held_out_splits(comparison)
    }


def cost_columns(comparison: Comparison) -> Columns:
    return _columns(
        comparison,
        {
            "s/epoch": lambda entry: shown(entry.seconds_per_epoch, ".3f"),
            "s/run": lambda entry: shown(entry.seconds, ".1f"),
            "MB": lambda entry: shown(entry.memory_mb, ","),
        },
    )


def all_columns(comparison: Comparison) -> Columns:
    return size_columns(comparison) | score_columns(comparison) | cost_columns(comparison)


def rows(columns: Columns) -> list[tuple[str, ...]]:
    return list(zip(*columns.values(), strict=True))


def title(comparison: Comparison) -> str:
    count, folds = len(comparison.seeds), comparison.folds or 0
    over = f"{count} of {folds} folds" if count < folds else f"{count} seed{'s' * (count > 1)}"
    metric = metric_label(comparison.metric, comparison.positive)
    return f"{one_line(Path(comparison.dataset).name)}: {metric} over {over}"


def remarks(comparison: Comparison) -> list[str]:
    """All that goes with the table but the verdict."""
    failures = (f"{entry.name} has no score. {entry.error}" for entry in comparison.models if entry.error)
    return [comparison.method, *failures, *comparison.notes]


def describe_comparison(comparison: Comparison) -> Iterator[RenderableType]:
    """Two tables, so that each fits a narrow terminal."""
    yield Text(title(comparison))
    models = [entry for entry in comparison.models if not entry.is_rule]
    trained = replace(comparison, models=models, baselines=[])
    for columns in (size_columns(trained) | cost_columns(trained), score_columns(comparison)):
        yield Text()
        yield table(columns, rows(columns))
    yield from paragraphs([*remarks(comparison), comparison.verdict])
