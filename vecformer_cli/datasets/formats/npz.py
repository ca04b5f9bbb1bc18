"""Graphs in one .npz file: the Amazon, Coauthor, CoraFull and Wikipedia benchmarks, and users' own.

Two layouts are read. That of Platonov et al. (2023) has node_features, node_labels and edges, and may
have train_masks, val_masks and test_masks. That of Shchur et al. (2018) has labels and two CSR
matrices, attr_* and adj_*.
"""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from vecformer_cli.core import Task
from vecformer_cli.datasets.base import Dataset, Loader, Opener, no_labels
from vecformer_cli.datasets.benchmarks.download import REPLACE_IT, locate
from vecformer_cli.datasets.benchmarks.sources import NPZ_BENCHMARKS
from vecformer_cli.datasets.graphs import Matrix, make_graph
from vecformer_cli.datasets.labels import LabelOptions, labels_of_array
from vecformer_cli.datasets.npz_file import read_npz
from vecformer_cli.datasets.splits import PARTS, random_split, split_from_arrays
from vecformer_cli.files import reading

_MASKS = dict(zip(PARTS, ("train_masks", "val_masks", "test_masks"), strict=True))
_CSR_PARTS = ("data", "indices", "indptr", "shape")
_ARRAYS = {
    *("node_features", "node_labels", "edges", "labels", *_MASKS.values()),
    *(f"{matrix}_{part}" for matrix in ("attr", "adj") for part in _CSR_PARTS),
}


class NpzBenchmark(Loader):
    """Amazon, Coauthor, CoraFull and filtered Wikipedia graphs."""

    def load(self, seed: int) -> Dataset:
        path = locate(NPZ_BENCHMARKS[self.name], self.data_dir)
        with reading(path, REPLACE_IT):
            arrays = read_npz(path, _ARRAYS)
            if "attr_data" in arrays:  # word counts become word presence, as in PyG
                arrays["attr_data"] = arrays["attr_data"] > 0
            return _dataset(arrays, seed, path, LabelOptions(task="classification"), None)


class NpzOpener(Opener):
    """A graph in one .npz file."""

    options_class = LabelOptions

    @staticmethod
    def claims(path: Path) -> bool:
        return path.suffix.lower() == ".npz"

    def load(self, seed: int) -> Dataset:
        path = Path(self.name)
        with reading(path, "A graph file holds node_features, node_labels and edges."):
            arrays = read_npz(path, _ARRAYS)
            if task := self.purpose.to_predict:
                features, edges = _features_and_edges(arrays)
                y = no_labels(task, features.shape[0]).numpy()
                return Dataset(task, make_graph(features, edges, y), {})
            return _dataset(arrays, seed, path, self.options, self.purpose.task)


def read_arrays(path: Path) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """The features, 2 × E edges and labels of a graph file."""
    return _graph_arrays(read_npz(path, _ARRAYS))


def _graph_arrays(arrays: dict[str, np.ndarray]) -> tuple[Matrix, np.ndarray, np.ndarray]:
    return *_features_and_edges(arrays), arrays["labels" if "attr_data" in arrays else "node_labels"]


def _features_and_edges(arrays: dict[str, np.ndarray]) -> tuple[Matrix, np.ndarray]:
    if "attr_data" in arrays:
        return _csr(arrays, "attr"), np.stack(_csr(arrays, "adj").nonzero())
    edges = arrays["edges"].reshape(0, 2) if arrays["edges"].size == 0 else arrays["edges"]
    if edges.ndim != 2 or 2 not in edges.shape:
        raise ValueError(f"edges must have the shape E × 2 or 2 × E, not {edges.shape}")
    return arrays["node_features"], edges.T if edges.shape[1] == 2 else edges


def _csr(arrays: dict[str, np.ndarray], name: str) -> sp.csr_array:
    data, indices, indptr, shape = (arrays[f"{name}_{part}"] for part in _CSR_PARTS)
    matrix = sp.csr_array((data, indices, indptr), shape=tuple(shape))
    matrix.check_format()  # an index out of range would otherwise reach compiled code
    return matrix


def _dataset(
    arrays: dict[str, np.ndarray], seed: int, path: Path, options: LabelOptions, task: Task | None
) -> Dataset:
    features, edges, labels = _graph_arrays(arrays)
    task, y = labels_of_array(labels, path, options, task)
    graph = make_graph(features, edges, y)
    splits = {"random": random_split(graph.y, seed)}
    if _MASKS["train"] in arrays:
        masks = {part: np.atleast_2d(arrays[name]) for part, name in _MASKS.items()}
        chosen = {part: rows[seed % len(rows)] for part, rows in masks.items()}
        splits["published"] = split_from_arrays(chosen, graph.y)
    return Dataset(task, graph, splits)
