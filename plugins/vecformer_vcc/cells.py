"""Sorts a screen's cells into the controls and the perturbations."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vecformer_cli.plugin import VecformerError, did_you_mean, plain, plugin_log, some_of
from vecformer_vcc.genes import GeneFinder
from vecformer_vcc.options import LabelOptions

log = plugin_log(__name__)

TARGET_COLUMNS = ("target_gene", "perturbation", "condition")  # the challenge's, scPerturb's and GEARS's
CONTROLS = ("nontargeting", "control", "ctrl", "nt", "ntc", "nontargetingcontrol")
BLANKS = ("", "-", "*", "nan", "na", "n/a", "<na>", "none", "null", "unassigned")
FEW_CELLS = 20
NO_PSEUDOBULK = "If the rows are pseudobulk, which is sums or means of cells, give the single cells instead."
CONTROL, LEFT_OUT = 0, -1


@dataclass(frozen=True)
class Groups:
    of_cell: np.ndarray  # CONTROL, LEFT_OUT, or 1 + the perturbation's place
    perturbations: list[str]
    sizes: np.ndarray  # the controls', then each perturbation's
    column: str
    controls: list[str]


def as_labels(column: pd.Series) -> pd.Categorical:
    """Text without the spaces around it. A missing value is the empty text."""
    codes, values = pd.factorize(column)
    texts = [f"{value:.15g}" if isinstance(value, float) else str(value).strip() for value in values]
    return pd.Categorical([*texts, ""])[codes].remove_unused_categories()


def _column_named(obs: pd.DataFrame, name: str, flag: str) -> str:
    matches = [name] if name in obs else [own for own in obs if plain(own) == plain(name)]
    if len(matches) != 1:
        raise VecformerError(
            f"{flag}: the cells have no column '{name}'.{did_you_mean(name, map(str, obs))} "
            f"Their columns: {some_of(obs, 50)}."
        )
    return matches[0]


def _select(obs: pd.DataFrame, where: dict[str, list[str]]) -> np.ndarray:
    kept = np.ones(len(obs), bool)
    for name, wanted in where.items():
        labels = as_labels(obs[_column_named(obs, name, "--where")])
        for value in map(str.strip, wanted):
            if not any(own.casefold() == value.casefold() for own in labels.categories):
                known = some_of(labels.categories)
                raise VecformerError(f"--where: no cell has {name}={value}. There are: {known}.")
        chosen = {value.strip().casefold() for value in wanted}
        kept &= labels.isin([own for own in labels.categories if own.casefold() in chosen])
    if not kept.any():
        cause = "No cell meets all of --where. Loosen it." if where else "The screen has no cells."
        raise VecformerError(cause)
    return kept


def _loose(label: str) -> str:
    """In a word, but not in a number, punctuation does not count."""
    is_word = re.fullmatch(r"[^\W\d_]+([-_ ][^\W\d_]+)*", label)
    return plain(label) if is_word else label.strip().casefold().removesuffix(".0")


def _control_labels(labels: pd.Categorical, wanted: list[str], genes: GeneFinder) -> list[str]:
    if wanted:
        found = [[label for label in labels.categories if _loose(label) == _loose(name)] for name in wanted]
        return sorted({label for each in found for label in each}) if all(found) else []
    return [label for label in labels.categories if plain(label) in CONTROLS and not genes.find(label)]


def _find_labels(
    obs: pd.DataFrame, kept: np.ndarray, options: LabelOptions, genes: GeneFinder
) -> tuple[str, pd.Categorical, list[str]]:
    """The target column, its labels and the controls'. Of the usual columns, the first that has controls."""
    if options.target_column:
        columns = [_column_named(obs, options.target_column, "--target-column")]
    elif not (columns := [own for name in TARGET_COLUMNS for own in obs if plain(own) == plain(name)]):
        raise VecformerError(
            f"The cells have none of the columns {', '.join(TARGET_COLUMNS)}. Name the one with their "
            f"perturbations by --target-column. Their columns: {some_of(obs, 50)}."
        )
    for column in columns:
        labels = as_labels(obs[column][kept])
        controls = _control_labels(labels, options.control, genes)
        if not options.control and len(set(map(plain, controls))) > 1:
            raise VecformerError(
                f"'{column}' has several labels that may be controls: {some_of(controls)}. "
                "Name one with --control, or repeat --control to join them."
            )
        if controls:
            return column, labels, controls
    by_count = as_labels(obs[columns[0]][kept]).value_counts().sort_values(ascending=False, kind="stable")
    wanted = " or ".join(f"'{label}'" for label in options.control) or "non-targeting, control or ctrl"
    raise VecformerError(
        f"No cell is labelled {wanted} in '{columns[0]}'. Name the controls with --control, or another "
        "column with --target-column. The labels: "
        f"{some_of((f'{label} ({n:,})' for label, n in by_count.items()), 30)}."
    )


def without_controls(label: str, controls: set[str], genes: GeneFinder, others: set[str]) -> str:
    """`A+ctrl` is A, and `ctrl+ctrl` nothing. `ctrl_2` stays, unless 2 is a target: it may be a guide."""
    parts = genes.parts(label)
    targets = [part for part in parts if _loose(part) not in controls]
    is_joined = "+" in label or all(genes.find(part) or part in others for part in targets)
    return "+".join(targets) if len(targets) < len(parts) and is_joined else label


def as_perturbation(name: str, genes: GeneFinder) -> str:
    """Outside a screen, where the controls can only have their usual names."""
    return without_controls(name, set(CONTROLS), genes, set()) or name


def group_cells(obs: pd.DataFrame, genes: GeneFinder, options: LabelOptions) -> Groups:
    kept = _select(obs, options.where)
    column, labels, controls = _find_labels(obs, kept, options, genes)
    counts = dict(zip(labels.categories, np.bincount(labels.codes).tolist(), strict=True))
    group = dict.fromkeys(controls, CONTROL)
    # Each perturbation's labels, with their names.
    spellings: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    plain_controls, others, unlabelled = set(map(_loose, controls)), set(counts), 0
    for label in sorted(counts.keys() - group.keys(), key=lambda label: (-counts[label], label)):
        if label.casefold() in BLANKS and not genes.find(label):
            unlabelled += counts[label]
        elif name := without_controls(label, plain_controls, genes, others):
            spellings[genes.identity(name)][label] = name
        else:
            group[label] = CONTROL
    members = {next(iter(named.values())): list(named) for named in spellings.values()}
    size = {name: sum(counts[label] for label in own) for name, own in sorted(members.items())}
    tested = [name for name in size if size[name] >= options.min_cells]
    group |= {label: 1 + place for place, name in enumerate(tested) for label in members[name]}

    of_cell = np.full(len(obs), LEFT_OUT, np.int32)
    of_cell[kept] = np.array([group.get(label, LEFT_OUT) for label in counts])[labels.codes]
    groups = Groups(of_cell, tested, np.bincount(of_cell[of_cell != LEFT_OUT]), column, controls)
    _report(groups, size, unlabelled, options.min_cells)
    return groups


def _report(groups: Groups, size: dict[str, int], unlabelled: int, min_cells: int) -> None:
    if not groups.perturbations or groups.sizes[CONTROL] < min_cells:
        lacking = "the controls have fewer than" if groups.perturbations else "no perturbation has"
        raise VecformerError(
            f"In '{groups.column}', {lacking} {min_cells} cells. Check --target-column, --where and "
            f"--min-cells. {NO_PSEUDOBULK}"
        )
    controls = f"{groups.sizes[CONTROL]:,} control cells ({some_of(groups.controls, 3)})"
    log.info(f"{len(groups.perturbations):,} perturbations in '{groups.column}', against {controls}.")
    if unlabelled:
        log.warning("Leaving out %s cells that have no label.", f"{unlabelled:,}")
    if tiny := [name for name in size if size[name] < min_cells]:
        log.warning("Leaving out those with fewer than %d cells (--min-cells): %s.", min_cells, some_of(tiny))
    tested = zip([groups.controls[0], *groups.perturbations], groups.sizes, strict=True)
    if few := [name for name, cells in tested if cells < FEW_CELLS]:
        log.warning("With fewer than %d cells, only the strongest effects show: %s.", FEW_CELLS, some_of(few))
