"""The large node benchmarks. The batches of the VecFormer paper's three are SGFormer's (Wu et al., 2023)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.base import Dataset, Loader
from vecformer_cli.datasets.benchmarks.download import REPLACE_IT, cache_dir, locate_folder
from vecformer_cli.datasets.benchmarks.sources import OGB_NODES
from vecformer_cli.datasets.formats.ogb import converted_nodes, read_split
from vecformer_cli.datasets.graphs import node_numbers, whole_numbers
from vecformer_cli.datasets.mapped import Arrays, converted
from vecformer_cli.datasets.splits import random_split
from vecformer_cli.files import reading

_OFFICIAL_SPLITS = {"ogbn-arxiv": "time", "ogbn-products": "sales_ranking", "ogbn-proteins": "species"}


class OgbNodeBenchmark(Loader):
    """On its official split. The citations of ogbn-arxiv go both ways, as is usual."""

    def load(self, seed: int) -> Dataset:
        name = "ogbn-products" if self.name == "amazon2m" else self.name
        folder = locate_folder(OGB_NODES[name], "raw/edge.csv.gz", self.data_dir)
        with reading(folder, REPLACE_IT):
            task, graph = converted_nodes(name, folder, labelled=True)
            if self.name == "amazon2m":  # one split for all seeds
                splits = {"random": random_split(graph.y, 0, train=0.5, valid=0.25)}
            else:
                splits = {_OFFICIAL_SPLITS[name]: read_split(folder, _OFFICIAL_SPLITS[name], graph.y)}
        return Dataset(task, graph, splits)


class Products(OgbNodeBenchmark):
    settings: ClassVar[Mapping[str, Any]] = {"batching": "sampled"}


class Proteins(OgbNodeBenchmark):
    settings: ClassVar[Mapping[str, Any]] = {"batching": "partitions", "batch_size": 10_000}


class Amazon2m(OgbNodeBenchmark):
    settings: ClassVar[Mapping[str, Any]] = {"batching": "partitions"}


class Pokec(Loader):
    """A social network, with each user's gender as the label (Lim et al., 2021)."""

    settings = Amazon2m.settings

    def load(self, seed: int) -> Dataset:
        paths = [root / "pokec/pokec.mat" for root in (self.data_dir, cache_dir()) if root]
        if not (path := next((path for path in paths if path.is_file()), None)):
            raise VecformerError(
                "pokec.mat is on Google Drive, so it cannot be downloaded for you. Get it by way of "
                f"https://github.com/CUAI/Non-Homophily-Large-Scale, and save it as {paths[0]}."
            )

        def read() -> Arrays:
            from scipy.io import loadmat

            arrays = loadmat(path)
            x, y = arrays["node_feat"], whole_numbers(arrays["label"].ravel(), "the labels")
            edges = node_numbers(arrays["edge_index"], len(y), "edge_index")
            return Task.of_classes("01"), x.toarray() if sp.issparse(x) else x, edges, np.maximum(y, -1)

        with reading(path, REPLACE_IT):
            task, graph = converted("pokec", [path], read)
        return Dataset(task, graph, {"random": random_split(graph.y, seed, train=0.5, valid=0.25)})
