"""Twitch streamers by language (Rozemberczki et al., 2021): does a streamer use mature language?

As in CaNet, DE, PT and RU are pooled and split 50/25/25, and ES, FR and EN are held out. The features
are the publisher's 3,170 binary ones, not the 128 columns of PyG's copy that CaNet uses.
"""

import json
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

from vecformer_cli.core import Task
from vecformer_cli.datasets.base import Dataset, Loader, Subset
from vecformer_cli.datasets.benchmarks.download import REPLACE_IT, locate
from vecformer_cli.datasets.benchmarks.sources import TWITCH
from vecformer_cli.datasets.graphs import join_environments, node_numbers, normalise_rows
from vecformer_cli.datasets.splits import random_split
from vecformer_cli.files import reading
from vecformer_cli.tables import read_table

FEATURES = 3170  # shared by all languages, though some never use the last
SEEN_IN_TRAINING = ("DE", "PTBR", "RU")
HELD_OUT = {"ood-es": "ES", "ood-fr": "FR", "ood-en": "ENGB"}
CLASSES = ("false", "true")


class Twitch(Loader):
    """Social graphs in six languages; three are held out."""

    def load(self, seed: int) -> Dataset:
        seen, shifted = (
            join_environments([self._read(language) for language in languages])
            for languages in (SEEN_IN_TRAINING, HELD_OUT.values())
        )
        held_out = {"ood": Subset(shifted, torch.arange(len(shifted.y)))}
        for environment, name in enumerate(HELD_OUT):
            held_out[name] = Subset(shifted, (shifted.environment == environment).nonzero()[:, 0])
        task = Task.of_classes(("not mature", "mature"))
        splits = {"random": random_split(seen.y, seed, train=0.5, valid=0.25)}
        return Dataset(task, seen, splits, held_out, metrics=("roc_auc", "accuracy", "macro_f1"))

    def _read(self, language: str) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
        files = TWITCH[language].values()
        features_path, edges_path, target_path = (locate(file, self.data_dir) for file in files)
        with reading(features_path, REPLACE_IT):
            active = json.loads(features_path.read_bytes())
            entries = np.array([(int(node), index) for node in active for index in set(active[node])])
            features = sp.csr_array((np.ones(len(entries)), tuple(entries.T)), (len(active), FEATURES))
        with reading(edges_path, REPLACE_IT):
            ends = np.array(_read_columns(edges_path, "from", "to"), int)
            edges = node_numbers(ends, len(active), "it")
        with reading(target_path, REPLACE_IT):
            labels = _read_labels(target_path, len(active))
        return normalise_rows(features), edges, labels


def _read_columns(path: Path, *names: str) -> list[list[str]]:
    table = read_table(path)
    return [table.filled(table.place(name)).to_pylist() for name in names]


def _read_labels(path: Path, num_nodes: int) -> np.ndarray:
    """The rows are not in node order, and the FR file has two of them twice."""
    label_of: dict[int, int] = {}
    for node, mature in zip(*_read_columns(path, "new_id", "mature"), strict=True):
        if mature.lower() not in CLASSES:
            raise ValueError(f"'mature' of node {node} is '{mature}', not True or False")
        label = CLASSES.index(mature.lower())
        if label_of.setdefault(int(node), label) != label:
            raise ValueError(f"node {node} has two different labels")
    if stray := label_of.keys() ^ set(range(num_nodes)):
        raise ValueError(f"node {min(stray)} is in only one of this file and the features")
    return np.array([label_of[node] for node in range(num_nodes)], np.int64)
