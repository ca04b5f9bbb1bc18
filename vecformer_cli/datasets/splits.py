"""Train, validation and test rows: drawn from a seed, named by the dataset, or read from a file."""

import re
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vecformer_cli.core import VecformerError, did_you_mean
from vecformer_cli.datasets.base import Dataset, Split, is_labelled
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.graphs import node_numbers
from vecformer_cli.datasets.npz_file import read_npz
from vecformer_cli.datasets.shifts import SHIFTED, SHIFTS, shifted_sides
from vecformer_cli.files import reading

PARTS = ("train", "valid", "test")
ALL = "all"  # the split in which every label trains
VALID_PER_CLASS = 30  # beside few training labels, as in Shchur et al. (2018)
_OTHER_SPELLINGS = {"val": "valid", "validation": "valid"}


def _shuffled_units(y: Tensor, origin: Tensor | None, seed: int) -> tuple[Tensor, Tensor, int]:
    """The labelled rows, each one's place in a random order, and the places' number. Copies share a place."""
    labelled = is_labelled(y).nonzero()[:, 0]
    units, unit_of_row = (labelled if origin is None else origin[labelled]).unique(return_inverse=True)
    # RandomState, because NumPy keeps its stream the same in every release.
    order = torch.from_numpy(np.random.RandomState(seed).permutation(len(units)))
    return labelled, order.argsort()[unit_of_row], len(units)


def _cut(rows: Tensor, places: Tensor, valid_from: int, test_from: int) -> Split:
    part = (places >= valid_from).long() + (places >= test_from).long()
    return {name: rows[part == number] for number, name in enumerate(PARTS)}


def random_split(
    y: Tensor, seed: int, train: float = 0.6, valid: float = 0.2, origin: Tensor | None = None
) -> Split:
    """The labelled rows, shuffled and cut into these shares and the rest. One `origin` is never cut."""
    rows, places, count = _shuffled_units(y, origin, seed)
    return _cut(rows, places, int(train * count), int((train + valid) * count))


def every_row_as(part: str, rows: Tensor) -> Split:
    return {name: rows if name == part else rows[:0] for name in PARTS}


def unlabelled_split(dataset: Dataset) -> Split:
    """For pretraining alone: every row that it may see."""
    rows = torch.arange(len(dataset.graph.y))
    return every_row_as("train", rows[dataset.periods["train"]] if dataset.periods else rows)


def fold_count(name: str | None) -> int:
    """K, if the split is called `K-fold`."""
    found = re.fullmatch(r"(\d{1,9})-folds?", (name or "").lower())
    return int(found[1]) if found else 0


def cross_validation_split(graph: Graph, folds: int, seed: int) -> Split:
    """Seeds 0 to K − 1 test each row once, and the next K reshuffle. A fifth of the other rows validates."""
    rows, places, count = _shuffled_units(graph.y, graph.get("origin"), seed // folds)
    if not 2 <= folds <= count:
        raise VecformerError(f"--split {folds}-fold needs 2 to {count} folds on this data. Change it.")
    start, stop = (count * (seed % folds + end) // folds for end in (0, 1))
    rest = count - (stop - start)
    return _cut(rows, (places - stop) % count, rest - max(1, round(rest / 5)), rest)


def labels_per_class(name: str | None) -> int | None:
    """N, if the split is called `N-per-class`."""
    found = re.fullmatch(r"(\d{1,9})[-_ ]per[-_ ]class", (name or "").lower())
    return int(found[1]) if found else None


def few_label_split(dataset: Dataset, per_class: int, seed: int) -> Split:
    """Of each class, that many train. Up to half of the others validate, and the rest test."""
    task, graph, flag = dataset.task, dataset.graph, f"--split {per_class}-per-class"
    if not task.has_classes:
        raise VecformerError(f"{flag} needs classes, and this is a {task.kind} task. Change it.")
    rows, places, _ = _shuffled_units(graph.y, graph.get("origin"), seed)
    classes, part = graph.y[rows], torch.empty_like(rows)
    for number in classes.unique().tolist():
        members = classes == number
        units, ranks = places[members].unique(return_inverse=True)
        if (others := len(units) - per_class) < 2:
            raise VecformerError(
                f"{flag} needs {per_class + 2} labels of each class, and '{task.outputs[number]}' has "
                f"{len(units)}. Lower the number, or label more."
            )
        part[members] = (ranks >= per_class).long() + (ranks >= per_class + min(VALID_PER_CLASS, others // 2))
    return _cut(rows, part, 1, 2)


def shifted_split(dataset: Dataset, name: str, seed: int) -> Split:
    ranks, beyond = shifted_sides(dataset, name)
    y = dataset.graph.y.index_fill(0, beyond, -1 if dataset.task.has_classes else torch.nan)
    split = random_split(y, seed, origin=dataset.graph.get("origin"))
    return {**split, "train": split["train"][ranks[split["train"]].argsort(stable=True)], SHIFTED: beyond}


def choose_split(dataset: Dataset, name: str | None, seed: int = 0) -> Split:
    """The split that `--split` names, or the dataset's default."""
    if not dataset.splits:
        raise VecformerError("The data has no labels. Name their column with --label.")
    if name is None or name.lower() in dataset.splits:
        split = dataset.splits[(name or next(iter(dataset.splits))).lower()]
    elif name.lower() == ALL:
        return every_row_as("train", is_labelled(dataset.graph.y).nonzero()[:, 0])
    elif name.lower() in SHIFTS:
        split = shifted_split(dataset, name.lower(), seed)
    elif folds := fold_count(name):
        split = cross_validation_split(dataset.graph, folds, seed)
    elif (per_class := labels_per_class(name)) is not None:
        split = few_label_split(dataset, per_class, seed)
    elif Path(name).is_file():
        with reading(Path(name), "A split file is an .npz of the node numbers in train, valid and test."):
            split = split_from_arrays(read_npz(Path(name), {*PARTS, *_OTHER_SPELLINGS}), dataset.graph.y)
    else:
        known = [*dataset.splits, *SHIFTS, ALL]
        raise VecformerError(
            f"The split '{name}' is no file, no column and none of this dataset's: {', '.join(known)}, "
            f"5-fold, 20-per-class.{did_you_mean(name, known)}"
        )
    for part in PARTS:
        if not len(split[part]):
            raise VecformerError(f"The split has no labelled row in '{part}'. Label more, or change --split.")
    return split


def split_from_arrays(arrays: Mapping[str, Any], y: Tensor) -> Split:
    """A checked split from each part's node numbers or boolean mask."""
    arrays = {_OTHER_SPELLINGS.get(name, name): values for name, values in arrays.items()}
    split = {part: _rows(arrays[part], part, y) for part in PARTS}
    for first, second in combinations(PARTS, 2):
        if len(shared := np.intersect1d(split[first], split[second])):
            raise ValueError(f"'{first}' and '{second}' share {len(shared)} nodes, such as {shared[0]}")
    return {part: torch.from_numpy(rows) for part, rows in split.items()}


def _rows(values: np.ndarray, part: str, y: Tensor) -> np.ndarray:
    if sum(size > 1 for size in values.shape) > 1:
        raise ValueError(f"'{part}' has the shape {values.shape}, where one list of nodes is needed")
    values = values.ravel()
    if values.dtype == bool or (len(values) == len(y) > 2 and np.isin(values, (0, 1)).all()):
        if len(values) != len(y):
            raise ValueError(f"the mask '{part}' has {len(values)} entries for {len(y)} nodes")
        values = np.flatnonzero(values)
    rows, counts = np.unique(node_numbers(values, len(y), f"'{part}'"), return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"'{part}' lists node {rows[counts > 1][0]} more than once")
    if len(unlabelled := rows[~is_labelled(y).numpy()[rows]]):
        raise ValueError(f"'{part}' lists node {unlabelled[0]}, which has no label")
    return rows
