"""Graph classification and regression in the text format of the TU collection (Morris et al., 2020).

NAME_A.txt lists the edges and NAME_graph_indicator.txt each node's graph, both counted from 1. Labels of
nodes and edges become one-hot columns, after their attributes.
"""

from pathlib import Path
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.base import Dataset, Loader, Opener, Purpose, no_labels
from vecformer_cli.datasets.benchmarks.download import Folder, locate_folder
from vecformer_cli.datasets.benchmarks.sources import TU_BENCHMARKS
from vecformer_cli.datasets.formats.collection import make_collection, one_hot
from vecformer_cli.datasets.graphs import Matrix, whole_numbers
from vecformer_cli.datasets.labels import LabelOptions, labels_of_array
from vecformer_cli.datasets.splits import random_split
from vecformer_cli.files import reading

MOST_DEGREES = 64  # a graph without features gets its nodes' degrees, with the higher ones as one
_EDGES = "_a.txt"


class TUOptions(LabelOptions):
    attributes: bool = True  # whether to use the continuous attributes of nodes and edges


class TUBenchmark(Loader):
    """Molecules and proteins."""

    level, options_class = "graph", TUOptions
    settings: ClassVar = {"attributes": False}  # as in PyG, and so in most published scores

    def load(self, seed: int) -> Dataset:
        source = TU_BENCHMARKS[self.name]
        folder = locate_folder(source, f"{Path(source.name).stem}_A.txt", self.data_dir)
        return _Files(folder).dataset(self.options, seed, self.purpose)


class TUOpener(Opener):
    """A folder of TU text files, or one that has them in raw/."""

    level, options_class = "graph", TUOptions

    @staticmethod
    def claims(path: Path) -> bool:
        return bool(_folders_with_edges(path))

    def load(self, seed: int) -> Dataset:
        return _Files(_folders_with_edges(Path(self.name))[0]).dataset(self.options, seed, self.purpose)


def _folders_with_edges(path: Path) -> list[Path]:
    return [folder for folder in (path, path / "raw") if any(folder.glob("*_[Aa].[Tt][Xx][Tt]"))]


class _Files:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.files = {file.name.lower(): file for file in folder.iterdir() if not file.name.startswith(".")}
        self.prefix, *others = sorted(name[: -len(_EDGES)] for name in self.files if name.endswith(_EDGES))
        if others:
            raise VecformerError(f"{folder} holds {self.prefix} and {others[0]}. Give each its own folder.")

    def has(self, part: str) -> bool:
        return f"{self.prefix}_{part}.txt" in self.files

    def table(
        self, part: str, rows: int | None = None, columns: int | None = None, whole: bool = True
    ) -> np.ndarray:
        if not self.has(part):
            raise VecformerError(f"{self.folder} has no file {self.prefix}_{part}.txt. Add it.")
        file = self.files[f"{self.prefix}_{part}.txt"]
        with reading(file, "It must hold only numbers, with decimal points, separated by commas."):
            text = file.read_text(encoding="utf-8-sig")
            lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;")]
            if not lines:
                raise ValueError("it is empty")
            # One separator per file, so that a decimal comma beside semicolons is not taken for another.
            separator = next((mark for mark in ";\t," if mark in lines[0]), None)
            values = np.loadtxt(lines, delimiter=separator, comments=None, quotechar='"', ndmin=2)
            if rows is not None and len(values) != rows:
                raise ValueError(f"it has {len(values)} rows where {rows} are needed")
            if columns and values.shape[1] != columns:
                raise ValueError(f"it has {values.shape[1]} columns where {columns} are needed")
            return whole_numbers(values, "its values") if whole else values

    def dataset(self, options: TUOptions, seed: int, purpose: Purpose) -> Dataset:
        graph_of_node = self.table("graph_indicator", columns=1)[:, 0] - 1
        edges = self.table("a", columns=2).T - 1
        with reading(self.folder, "Mend its files."):
            _check_structure(graph_of_node, edges)
            if task := purpose.to_predict:
                y = no_labels(task, graph_of_node.max() + 1).numpy()
            else:
                task, y = self._labels(graph_of_node.max() + 1, options, purpose.task)
            features, node_names = self._features("node", len(graph_of_node), options)
            if features is None:
                ends = np.unique(np.sort(edges[:, edges[0] != edges[1]], 0), axis=1)
                degrees = np.bincount(ends.ravel(), minlength=len(graph_of_node)).clip(max=MOST_DEGREES)
                features = one_hot(degrees[:, None], [MOST_DEGREES + 1])
                node_names = [f"degree={degree}" for degree in range(MOST_DEGREES + 1)]
            order = np.argsort(graph_of_node, kind="stable")
            edge_features, edge_names = self._features("edge", edges.shape[1], options)
            edges = order.argsort()[edges]
            graph = make_collection(graph_of_node[order], features[order], edges, edge_features, y)
        splits = {"random": random_split(graph.y, seed, 0.8, 0.1)}
        names = {"node": node_names, "edge": edge_names}
        return Dataset(task, graph, splits, feature_names=names, batch_source="graphs")

    def _labels(self, graphs: int, options: TUOptions, task: Task | None) -> tuple[Task, np.ndarray]:
        wants_quantities = options.task == "regression" or not self.has("graph_labels")
        are_attributes = self.has("graph_attributes") and wants_quantities
        values = self.table(f"graph_{'attributes' if are_attributes else 'labels'}", graphs, whole=False)
        if are_attributes and options.task == "auto":
            options = options.model_copy(update={"task": "regression"})
        # The format has no mark for "no label", and some of its sets number their classes -1, 0 and 1.
        if options.unlabelled is None and np.isin(values, (-1, 0, 1)).all():
            options = options.model_copy(update={"unlabelled": ()})
        task, y = labels_of_array(values, self.folder, options, task, "graph", are_indices=False)
        return task, y if task.has_classes else y.astype(np.float32)

    def _features(self, of: str, rows: int, options: TUOptions) -> tuple[Matrix | None, list[str]]:
        """The columns and their names."""
        blocks, names = [], []
        if options.attributes and self.has(f"{of}_attributes"):
            blocks.append(sp.csr_array(self.table(f"{of}_attributes", rows, whole=False)))
            names += [f"attribute {column + 1}" for column in range(blocks[0].shape[1])]
        if self.has(f"{of}_labels"):
            for column, labels in enumerate(self.table(f"{of}_labels", rows).T):
                values, codes = np.unique(labels, return_inverse=True)
                blocks.append(one_hot(codes[:, None], [len(values)]))
                names += [f"label {column + 1}={value}" for value in values]
        return sp.hstack(blocks, format="csr") if blocks else None, names


def _check_structure(graph_of_node: np.ndarray, edges: np.ndarray) -> None:
    graphs = np.unique(graph_of_node)
    if not len(graphs) or graphs[0] != 0 or graphs[-1] != len(graphs) - 1:
        raise ValueError("the graph indicator must number the graphs from 1, without gaps")
    nodes = len(graph_of_node)
    if len(outside := edges[(edges < 0) | (edges >= nodes)]):
        raise ValueError(f"an edge names node {outside[0] + 1}, but the nodes are numbered 1 to {nodes}")
    sizes = np.bincount(graph_of_node)
    is_bare = np.bincount(graph_of_node[edges[0]], minlength=len(sizes))[sizes > 1] == 0
    if edges.max() < sizes.max() and is_bare.any():
        raise ValueError(
            f"no edge names a node above {edges.max() + 1} of {nodes:,}, so the node numbers "
            "seem to restart in each graph. The format counts on through all graphs"
        )
    if len(crossing := np.flatnonzero(np.not_equal(*graph_of_node[edges]))):
        raise ValueError(f"edge number {crossing[0] + 1} joins two graphs")
    if (bare := is_bare.sum()) > len(is_bare) / 2:
        raise ValueError(f"{bare:,} of the {len(sizes):,} graphs have no edge. Check the nodes' numbers")
