"""Cora, CiteSeer and PubMed from the files of Yang et al. (2016), with the nodes numbered as in PyG."""

from collections.abc import Callable
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from vecformer_cli.core import Task
from vecformer_cli.datasets.base import Dataset, Loader
from vecformer_cli.datasets.benchmarks.download import REPLACE_IT, locate
from vecformer_cli.datasets.benchmarks.pickled_arrays import read_pickled_array
from vecformer_cli.datasets.benchmarks.sources import PLANETOID, PLANETOID_PARTS
from vecformer_cli.datasets.formats.npz import read_arrays
from vecformer_cli.datasets.graphs import make_graph
from vecformer_cli.datasets.splits import random_split
from vecformer_cli.files import reading

Arrays = tuple[sp.csr_array, np.ndarray, np.ndarray]  # features, 2 × E edges, labels


class Planetoid(Loader):
    """Citation graphs. CiteSeer is bundled."""

    def load(self, seed: int) -> Dataset:
        features, edges, labels = open_planetoid(self.name, self.data_dir)
        task, graph = Task.of_classes(range(labels.max() + 1)), make_graph(features, edges, labels)
        return Dataset(task, graph, {"random": random_split(graph.y, seed)})


def open_planetoid(name: str, data_dir: Path | None) -> Arrays:
    sources = PLANETOID[name]
    if name == "citeseer" and not (data_dir and (data_dir / sources["graph"].path).exists()):
        with as_file(files("vecformer_data") / "citeseer.npz") as path:
            return read_arrays(path)
    return read_planetoid(lambda part: locate(sources[part], data_dir))


def read_planetoid(path_of: Callable[[str], Path]) -> Arrays:
    """`path_of` gives the file of each of the parts."""
    parts: dict[str, Any] = {}
    for part in PLANETOID_PARTS:
        path = path_of(part)
        with reading(path, REPLACE_IT):
            parts[part] = np.loadtxt(path, int) if part == "test.index" else read_pickled_array(path)
    with reading(path.parent, "Its files do not belong together; replace them."):
        known = sp.vstack([parts["allx"], parts["tx"]], format="coo")
        nodes = np.concatenate([np.arange(len(parts["ally"])), parts["test.index"]])
        # 15 CiteSeer nodes are in no file but the graph. As in PyG, they get no words and class 0.
        shape = nodes.max() + 1, known.shape[1]
        features = sp.csr_array((known.data, (nodes[known.row], known.col)), shape)
        labels = np.zeros(features.shape[0], np.int64)
        labels[nodes] = np.vstack([parts["ally"], parts["ty"]]).argmax(1)
        edges = np.array([(node, other) for node, others in parts["graph"].items() for other in others]).T
        graph = make_graph(features, edges, labels)
    return features, graph.edge_index.numpy(), labels
