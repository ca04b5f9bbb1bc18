"""Splits of a table's labelled rows: stratified, from a column, by time or by group."""

import logging
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import torch

from vecformer_cli.core import Task, VecformerError, shell_word
from vecformer_cli.datasets.base import Split, is_labelled
from vecformer_cli.datasets.shifts import SHIFTS
from vecformer_cli.datasets.splits import PARTS, random_split
from vecformer_cli.tables import Table
from vecformer_cli.tables.cells import folded
from vecformer_cli.tables.dates import Order, as_days

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2  # for validation, and again for test
_WORDS = (("train", "training"), ("val", "valid", "validation", "dev"), ("test", "testing"))
PART_OF_WORD = {word: part for part, words in enumerate(_WORDS) for word in words}
UNUSED = -1


def _as_split(part: np.ndarray, y: torch.Tensor) -> Split:
    labelled = torch.from_numpy(part).masked_fill(~is_labelled(y), UNUSED)
    return {name: (labelled == number).nonzero()[:, 0] for number, name in enumerate(PARTS)}


def _strata(task: Task, y: np.ndarray) -> np.ndarray:
    if task.has_classes:
        return y
    if task.kind == "multilabel":  # each row's rarest label
        return np.where((y == 1).any(1), ((y == 1) / (1 + np.nansum(y, 0))).argmax(1), -1)
    return np.nan_to_num(y[:, 0]).argsort(kind="stable").argsort() * min(10, len(y) // 20 + 1) // len(y)


def _hold_out(part: np.ndarray, wanted: list[int], task: Task, y: torch.Tensor, seed: int) -> np.ndarray:
    """Moves a share of each stratum's training rows to each wanted part. Training always keeps one."""
    rows = np.random.RandomState(seed).permutation(np.flatnonzero((part == 0) & is_labelled(y).numpy()))
    strata = pd.Series(_strata(task, y.numpy()[rows]))
    place, size = strata.groupby(strata).cumcount().to_numpy(), strata.map(strata.value_counts()).to_numpy()
    share = np.maximum(np.round(HELD_OUT_SHARE * size), 1)
    for turn, number in enumerate(wanted):
        part[rows[(place // share == turn) & (place < size - 1)]] = number
    return part


def stratified(task: Task, y: torch.Tensor, seed: int) -> Split:
    return _as_split(_hold_out(np.zeros(len(y), int), [1, 2], task, y, seed), y)


def split_column(nodes: Table, name: str | None) -> tuple[str, int] | None:
    """The kind and the column of `COL`, `time:COL` or `group:COL`."""
    kind, _, column = (name or "").partition(":")
    if kind in ("time", "group") and column:
        return kind, nodes.place(column)
    if not name or (place := nodes.find(name)) is None:
        return None
    # A column of degrees does not take the name of the shift.
    if name in SHIFTS and not pc.utf8_lower(nodes.text(place)).to_pandas().isin(PART_OF_WORD).any():
        return None
    return "column", place


def groups_in(nodes: Table, place: int, y: torch.Tensor | None, role: str) -> torch.Tensor:
    """A number for each value of the column. Rows that `y` labels must have one; others get -1."""
    values = pd.factorize(folded(nodes.text(place)).to_pandas())[0]
    if y is not None:
        _require_filled(nodes, place, values < 0, y, role)
    return torch.from_numpy(values)


def _require_filled(nodes: Table, place: int, is_blank: np.ndarray, y: torch.Tensor, role: str) -> None:
    if (is_fault := is_blank & is_labelled(y).numpy()).any():
        raise nodes.fault(int(is_fault.argmax()), f"the {role}'s '{nodes.names[place]}' is blank. Fill it in")


def splits_of(
    nodes: Table, name: str | None, task: Task | None, y: torch.Tensor, dates: Order | None, seed: int
) -> tuple[dict[str, Split], dict[str, torch.Tensor]]:
    """A dataset's `splits` and `periods`, with those of `--split name`. `task` is None without labels."""
    kind, place = split_column(nodes, name) or (None, 0)
    periods = _periods(nodes, place, y, dates) if kind == "time" else {}
    if task is None:
        return {}, periods
    splits = {"stratified": stratified(task, y, seed)}
    if kind == "time":
        splits[str(name)] = _as_split((2 - periods["train"].long() - periods["valid"].long()).numpy(), y)
    elif kind == "column":
        splits[str(name)] = _as_split(_named_parts(nodes, place, task, y, seed), y)
    elif kind == "group":
        groups = groups_in(nodes, place, y, "split")
        _require_enough(nodes, place, len(groups[is_labelled(y)].unique()))
        splits[str(name)] = random_split(y, seed, origin=groups)
    return splits, periods


def _require_enough(nodes: Table, place: int, values: int) -> None:
    if values < len(PARTS):
        raise VecformerError(f"A split by '{nodes.names[place]}' needs 3 different values. Change --split.")


def _periods(nodes: Table, place: int, y: torch.Tensor, dates: Order | None) -> dict[str, torch.Tensor]:
    """The nodes that exist by the end of `train` and of `valid`. Without labels, all dated nodes count."""
    try:
        times = nodes.numbers(place)
    except VecformerError:
        times = nodes.parsed(place, partial(as_days, order=dates))
    _require_filled(nodes, place, np.isnan(times), y, "split")
    labelled = is_labelled(y).numpy()
    distinct, counts = np.unique(times[labelled if labelled.any() else ~np.isnan(times)], return_counts=True)
    _require_enough(nodes, place, len(distinct))
    if labelled.any() and (undated := np.isnan(times).sum()):
        found = f"{undated:,} nodes have no '{nodes.names[place]}'"
        log.warning("%s. They may be from any time, so only the test sees them.", found)
    # Rows of one time stay together, so the cuts fall as near to their shares as they can.
    before = counts.cumsum()[:-1] / counts.sum()
    last_of_train = abs(before[:-1] - (1 - 2 * HELD_OUT_SHARE)).argmin()
    last_of_valid = 1 + last_of_train + abs(before[last_of_train + 1 :] - (1 - HELD_OUT_SHARE)).argmin()
    ends = {"train": distinct[last_of_train], "valid": distinct[last_of_valid]}
    return {name: torch.from_numpy(times <= end) for name, end in ends.items()}


def _named_parts(nodes: Table, place: int, task: Task, y: torch.Tensor, seed: int) -> np.ndarray:
    words = pc.utf8_lower(nodes.text(place)).to_pandas()
    part = words.map(PART_OF_WORD)
    if (is_odd := (part.isna() & words.notna()).to_numpy()).any():
        row, name = int(is_odd.argmax()), nodes.names[place]
        fix = f"use --split {shell_word(f'time:{name}')} or --split {shell_word(f'group:{name}')}"
        cause = f"'{words[row]}' in '{name}' is not train, valid, test or blank"
        raise nodes.fault(row, f"{cause}. Mend it, or {fix}")
    part, labelled = part.fillna(UNUSED).to_numpy(int, copy=True), is_labelled(y).numpy()
    if unused := np.count_nonzero(labelled & (part == UNUSED)):
        log.warning(f"{unused:,} labelled rows are in no part of the split, so their labels are not used.")
    if lacking := [number for number in (1, 2) if number not in part[labelled]]:
        marks = " or ".join(PARTS[number] for number in lacking)
        log.warning("No labelled row is marked %s, so some training rows serve.", marks)
    return _hold_out(part, lacking, task, y, seed)
