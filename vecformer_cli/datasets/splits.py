"""Train, validation and test rows: drawn from a seed, named by the dataset, or read from a file."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vecformer_cli.core import VecformerError, did_you_mean
from vecformer_cli.datasets.base import Dataset, Split, is_labelled
from vecformer_cli.datasets.graphs import node_numbers, reading
from vecformer_cli.datasets.npz_file import read_npz

PARTS = ("train", "valid", "test")
_OTHER_SPELLINGS = {"val": "valid", "validation": "valid"}


def random_split(y: Tensor, seed: int, train: float = 0.6, valid: float = 0.2) -> Split:
    """The labelled rows, shuffled and cut into these shares and the rest."""
    labelled = is_labelled(y).nonzero()[:, 0]
    # RandomState, because NumPy keeps its stream the same in every release.
    order = labelled[np.random.RandomState(seed).permutation(len(labelled))]
    parts = order.tensor_split([int(train * len(order)), int((train + valid) * len(order))])
    return {name: rows.sort().values for name, rows in zip(PARTS, parts, strict=True)}


def choose_split(dataset: Dataset, name: str | None) -> Split:
    """The split that `--split` names, or the dataset's default."""
    if name is None or name.lower() in dataset.splits:
        split = dataset.splits[(name or next(iter(dataset.splits))).lower()]
    elif Path(name).is_file():
        with reading(Path(name), "A split file is an .npz of the node numbers in train, valid and test."):
            split = split_from_arrays(read_npz(Path(name), {*PARTS, *_OTHER_SPELLINGS}), dataset.graph.y)
    else:
        raise VecformerError(
            f"The split '{name}' is neither a file nor one of this dataset's: {', '.join(dataset.splits)}."
            f"{did_you_mean(name, dataset.splits)}"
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
