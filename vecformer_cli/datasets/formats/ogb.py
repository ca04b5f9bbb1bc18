"""Folders in the CSV layout of the Open Graph Benchmark (Hu et al., 2020).

ogb's own loaders ask questions on stdin and unpickle a cache, so they are not used.
"""

import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from vecformer_cli.core import Level, Task
from vecformer_cli.datasets.base import NO_TASK, Dataset, Opener, Split, is_labelled, no_labels
from vecformer_cli.datasets.benchmarks.download import Folder
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.formats.collection import make_collection, one_hot
from vecformer_cli.datasets.graphs import node_numbers
from vecformer_cli.datasets.labels import LabelOptions, labels_of_array
from vecformer_cli.datasets.mapped import Arrays, converted
from vecformer_cli.datasets.splits import PARTS, random_split, split_from_arrays
from vecformer_cli.datasets.structure import structural_features
from vecformer_cli.files import reading


def import_ogb(module: str) -> ModuleType:
    """Importing ogb starts a thread that contacts PyPI, unless its import of `outdated` fails."""
    before = sys.modules.pop("outdated", None)
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        return import_module(module)
    finally:
        del sys.modules["outdated"]
        if before:
            sys.modules["outdated"] = before


def read_part(folder: Folder, name: str, dtype: type = np.int64) -> np.ndarray:
    file = folder / f"{name}.csv.gz"
    with reading(file), file.open("rb") as content:
        # In a file of one label column, an empty line is a missing label.
        frame = pd.read_csv(content, header=None, compression="gzip", dtype=dtype, skip_blank_lines=False)
        return frame.to_numpy()


def _has(folder: Folder, name: str) -> bool:
    return (folder / f"raw/{name}.csv.gz").exists()


def read_split(folder: Folder, name: str, y: Tensor) -> Split:
    listed = {of: node_numbers(read_part(folder, f"split/{name}/{of}")[:, 0], len(y), of) for of in PARTS}
    labelled = is_labelled(y).numpy()
    return split_from_arrays({part: rows[labelled[rows]] for part, rows in listed.items()}, y)


def _structure(edges: np.ndarray, nodes: int) -> np.ndarray:
    links = sp.csr_array((np.ones(edges.shape[1], bool), tuple(edges)), (nodes, nodes))
    return np.stack(list(structural_features(links + links.T).values()), 1)


def read_graphs(folder: Folder, y: np.ndarray, *, molecules: bool) -> Graph:
    """The features of `molecules` are the numbers of ogb's atom and bond categories."""
    node_counts, edge_counts = (read_part(folder, f"raw/num-{of}-list")[:, 0] for of in ("node", "edge"))
    ends, features = read_part(folder, "raw/edge"), {}
    counts = {"node": node_counts.sum(), "edge": edge_counts.sum()}
    for of in counts:
        if molecules or _has(folder, f"{of}-feat"):
            features[of] = read_part(folder, f"raw/{of}-feat", np.int64 if molecules else np.float32)
    features_fit = all(len(features[of]) == counts[of] for of in features)
    if not (features_fit and len(y) == len(node_counts) and len(ends) == counts["edge"]):
        raise ValueError("the counts of graphs, nodes or edges differ between them")
    if ((ends < 0) | (ends >= node_counts.repeat(edge_counts)[:, None])).any() or not node_counts.all():
        raise ValueError("an edge names a node outside its graph, or a graph has no node")
    edges = ends.T + (node_counts.cumsum() - node_counts).repeat(edge_counts)
    if molecules:
        sizes = import_ogb("ogb.utils.features")
        features["node"] = one_hot(features["node"], sizes.get_atom_feature_dims())
        features["edge"] = one_hot(features["edge"], sizes.get_bond_feature_dims())
    x = features["node"] if "node" in features else _structure(edges, node_counts.sum())
    return make_collection(np.arange(len(y)).repeat(node_counts), x, edges, features.get("edge"), y)


def read_labels(
    folder: Folder, level: Level, options: LabelOptions, task: Task | None = None
) -> tuple[Task, np.ndarray]:
    values = read_part(folder, f"raw/{level}-label", np.float32)
    task, y = labels_of_array(values, folder, options, task, level)
    return task, y if task.has_classes else y.astype(np.float32)


def converted_nodes(name: str, folder: Folder, *, labelled: bool) -> tuple[Task, Graph]:
    """One graph, mapped from the cache."""

    def read() -> Arrays:
        nodes = read_part(folder, "raw/num-node-list").item()
        edges = read_part(folder, "raw/edge", np.int32).T
        node_numbers([edges.min(), edges.max()], nodes, "raw/edge.csv.gz")
        task, y = NO_TASK, no_labels(NO_TASK, nodes).numpy()
        if labelled:
            task, y = read_labels(folder, "node", LabelOptions())
        if _has(folder, "node-feat"):
            return task, read_part(folder, "raw/node-feat", np.float32), edges, y
        if not _has(folder, "edge-feat"):
            return task, _structure(edges, nodes), edges, y
        # Each node gets the mean of its edges' features, as is usual on ogbn-proteins.
        columns = read_part(folder, "raw/edge-feat", np.float32).T
        sums = [sum(np.bincount(end, weights, nodes) for end in edges) for weights in (None, *columns)]
        return task, np.stack(sums[1:], 1) / np.maximum(sums[0], 1)[:, None], edges, y

    sources = folder.glob("raw/*") if isinstance(folder, Path) else [Path(str(folder.root.filename))]
    return converted(name if labelled else f"{name}-unlabelled", sources, read)


class _OgbFolder(Opener):
    options_class = LabelOptions

    def _labels(self, rows: int) -> tuple[Task, np.ndarray]:
        if task := self.purpose.to_predict:
            return task, no_labels(task, rows).numpy()
        if not _has(Path(self.name), f"{self.level}-label"):
            return replace(NO_TASK, level=self.level), no_labels(NO_TASK, rows).numpy()
        task, y = read_labels(Path(self.name), self.level, self.options, self.purpose.task)
        if len(y) != rows:
            raise ValueError(f"there are {len(y)} labels for {rows} {self.level}s")
        return task, y

    def _dataset(self, task: Task, graph: Graph, seed: int) -> Dataset:
        """Its own splits come first."""
        folder = Path(self.name)
        names = sorted(file.parent.name for file in folder.glob("split/*/train.csv.gz"))
        splits = {name.lower(): read_split(folder, name, graph.y) for name in names}
        splits.setdefault("random", random_split(graph.y, seed))
        return Dataset(task, graph, splits, batch_source="graphs" if self.level == "graph" else "whole-graph")


def _holds_many_graphs(path: Path) -> bool:
    if _has(path, "graph-label"):
        return True
    return not _has(path, "node-label") and len(read_part(path, "raw/num-node-list")) > 1


class OgbNodes(_OgbFolder):
    """One graph in OGB's layout."""

    @staticmethod
    def claims(path: Path) -> bool:
        return _has(path, "edge") and not _holds_many_graphs(path)

    def load(self, seed: int) -> Dataset:
        folder = Path(self.name)
        with reading(folder, "Mend its files."):
            _, graph = converted_nodes(folder.name, folder, labelled=False)  # labels depend on the settings
            task, y = self._labels(len(graph.x))
            graph.y = torch.from_numpy(y)
            return self._dataset(task, graph, seed)


class OgbGraphs(_OgbFolder):
    """Many graphs in OGB's layout."""

    level = "graph"

    @staticmethod
    def claims(path: Path) -> bool:
        return _has(path, "edge") and _holds_many_graphs(path)

    def load(self, seed: int) -> Dataset:
        folder = Path(self.name)
        with reading(folder, "Mend its files."):
            task, y = self._labels(len(read_part(folder, "raw/num-node-list")))
            return self._dataset(task, read_graphs(folder, y, molecules=_are_molecules(folder)), seed)


def _are_molecules(folder: Path) -> bool:
    """Whether the atoms and bonds have the nine and three whole numbers that ogb gives them."""
    names = [f"{of}-feat" for of in ("node", "edge")]
    parts = (read_part(folder, f"raw/{name}", np.float32) for name in names if _has(folder, name))
    return [part.shape[1] for part in parts if (part == part.round()).all()] == [9, 3]
