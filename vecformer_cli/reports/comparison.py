"""A comparison as tables of plain text, which the terminal, the page and the exports all show."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from vecformer_cli.core import one_line
from vecformer_cli.reports.scores import Cells, Part, metric_label
from vecformer_cli.runs.notes import form_for
from vecformer_cli.runs.results import Comparison, Entry
from vecformer_cli.settings.budget import spell_budget

Columns = dict[str, Callable[[Entry], str]]  # by title, what makes an entry's cell

MISSING = "-"


def shown(value: float | None, form: str = "") -> str:
    """Without a `form`, as a score."""
    return MISSING if value is None else format(value, form or form_for(value))


def _score(entry: Entry) -> str:
    return shown(entry.mean) + ("" if entry.std is None else f" ± {entry.std:{form_for(entry.mean)}}")


def _gap(entry: Entry) -> str:
    if entry.leader:
        return "leader"
    form = f"+{form_for(entry.mean)}"
    ends = ", ".join(format(end, form.replace("4f", "3f")) for end in entry.interval or ())
    return shown(entry.difference, form) + (ends and f" [{ends}]")


def _input_share(entry: Entry) -> str:
    share = entry.input_params / entry.params if entry.params and entry.input_params is not None else None
    return shown(share, ".0%")


def _held_out(split: str, entry: Entry) -> str:
    return shown(entry.held_out.get(split))


_SIZES: Columns = {
    "params": lambda entry: shown(entry.params, ","),
    "width×layers": lambda entry: entry.shape or MISSING,
    "input layer": _input_share,
}
_COSTS: Columns = {
    "s/epoch": lambda entry: shown(entry.seconds_per_epoch, ".3f"),
    "s/run": lambda entry: shown(entry.seconds, ".1f"),
    "MB": lambda entry: shown(entry.memory_mb, ","),
}


def held_out_splits(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(split for entry in comparison.models for split in entry.held_out))


def _scores(comparison: Comparison) -> Columns:
    further = {split: partial(_held_out, split) for split in held_out_splits(comparison)}
    return {"valid": lambda entry: shown(entry.valid), "test": _score, "difference [95%]": _gap, **further}


def _cells(comparison: Comparison, columns: Columns) -> Cells:
    names: Columns = {"model": lambda entry: entry.name}
    if len({entry.budget for entry in comparison.models}) > 1:
        names["budget"] = lambda entry: spell_budget(entry.budget) if entry.budget else "own"
    columns = names | columns
    return list(columns), [[cell(entry) for cell in columns.values()] for entry in comparison.entries]


def all_cells(comparison: Comparison) -> Cells:
    return _cells(comparison, _SIZES | _scores(comparison) | _COSTS)


def title(comparison: Comparison) -> str:
    count, folds = len(comparison.seeds), comparison.folds or 0
    over = f"{count} of {folds} folds" if count < folds else f"{count} seed{'s' * (count > 1)}"
    metric = metric_label(comparison.metric, comparison.positive)
    return f"{one_line(Path(comparison.dataset).name)}: {metric} over {over}"


def remarks(comparison: Comparison) -> list[str]:
    """All that goes with the table but the verdict."""
    failures = (f"{entry.name} has no score. {entry.error}" for entry in comparison.models if entry.error)
    return [comparison.method, *failures, *comparison.notes]


def comparison_parts(comparison: Comparison) -> list[Part]:
    """Two tables, so that each fits a narrow terminal."""
    models = [entry for entry in comparison.models if not entry.is_rule]
    trained = replace(comparison, models=models, baselines=[])
    tables = _cells(trained, _SIZES | _COSTS), _cells(comparison, _scores(comparison))
    return [title(comparison), *tables, *remarks(comparison), comparison.verdict]
