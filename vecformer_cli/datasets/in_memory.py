"""DataFrames, matrices and PyG graphs, given from Python where the command line takes a path."""

import logging
import os
import shutil
import sys
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import scipy.sparse as sp
import torch

from vecformer_cli.core import VecformerError
from vecformer_cli.files import reading, writing
from vecformer_cli.settings.run import FILES
from vecformer_cli.tables import read_table

log = logging.getLogger(__name__)

PLACEHOLDER = "(in memory)"


class InMemory(str):
    """A setting's value that is an object, or its saved copy in a run. As text it is PLACEHOLDER."""

    value: Any

    def __new__(cls, value: Any) -> Self:
        self = super().__new__(cls, PLACEHOLDER)
        if torch.is_tensor(value) and value.layout == torch.strided:
            value = value.detach().cpu().float().numpy()
        elif torch.is_tensor(value):
            entries = value.detach().cpu().to_sparse_coo().coalesce()
            value = sp.coo_array((entries.values().float().numpy(), entries.indices().numpy()), value.shape)
        self.value = value
        return self

    @property
    def ending(self) -> str:
        if isinstance(self.value, Path):
            return self.value.suffix
        if isinstance(self.value, pd.DataFrame):
            return ".parquet"
        return ".npz" if sp.issparse(self.value) else ".npy"

    def save(self, stem: Path) -> None:
        """In a form that is read back to the same values."""
        with writing(stem.with_suffix(self.ending)) as path:
            if isinstance(self.value, Path):
                shutil.copyfile(self.value, path)
            elif isinstance(self.value, pd.DataFrame):
                table = read_table(self.value)
                pyarrow.parquet.write_table(pa.table(table.columns, table.names), path)
            elif sp.issparse(self.value):
                sp.save_npz(path, sp.csr_array(self.value))
            else:
                np.save(path, self.value, allow_pickle=False)


def content(given: str) -> Any:
    """The object, or the path."""
    if isinstance(given, InMemory):
        return given.value
    if Path(given).name == PLACEHOLDER:
        raise VecformerError("This was trained on data in memory, which is not saved. Pass the data again.")
    return Path(given)


def as_settings(given: dict[str, Any]) -> list[dict[str, Any]]:
    """What a PyG graph implies, and the other settings, with every object wrapped."""
    graph, implied = given.get("dataset"), {}
    pyg = sys.modules.get("torch_geometric.data")  # whoever has such a graph has imported that
    if pyg and isinstance(graph, pyg.Dataset) and len(graph) == 1:
        graph = graph[0]
    if pyg and isinstance(graph, pyg.Data):
        implied, given = _as_tables(graph), {key: value for key, value in given.items() if key != "dataset"}
    return [{key: _wrapped(key, value) for key, value in each.items()} for each in (implied, given)]


def _wrapped(key: str, value: Any) -> Any:
    is_section = key == "features" and isinstance(value, dict)  # of settings, which has that name too
    if key not in FILES or is_section or isinstance(value, str | os.PathLike | None):
        return value
    with reading(f"the {key}", "Give a path, a DataFrame or an array."):
        if key != "features" and not (key == "edges" and sp.issparse(value)):
            return InMemory(pd.DataFrame(value))
        return InMemory(value if sp.issparse(value) or torch.is_tensor(value) else np.asarray(value))


def _as_tables(graph: Any) -> dict[str, Any]:
    if graph.edge_index is None or "batch" in graph:
        raise VecformerError("The PyG graph must be one graph with an edge_index.")
    nodes = pd.DataFrame({"id": np.arange(graph.num_nodes)})
    edges = pd.DataFrame(graph.edge_index.T.cpu().numpy(), columns=["source", "target"])
    settings = {"nodes": nodes, "edges": edges, "features": graph.x, "feature_rows": "table"}
    settings |= {"id": "id", "source": "source", "target": "target", "directed": True}
    if "edge_weight" in graph:
        edges["weight"], settings["weight"] = graph.edge_weight.detach().cpu().numpy(), "weight"
    if "edge_attr" in graph:
        log.warning("Leaving out the graph's edge_attr. Of the edges, edge_weight is read.")
    if graph.y is not None:
        if (count := len(graph.y)) != len(nodes):
            raise VecformerError(f"The graph has {count} labels for {len(nodes)} nodes. Give one per node.")
        y = pd.DataFrame(graph.y.detach().cpu().reshape(len(nodes), -1).double().numpy())
        names = ["y"] if y.shape[1] == 1 else [f"y{column}" for column in y]
        nodes[names], settings["label"] = y, names
        settings["class_indices"] = not graph.y.is_floating_point()
    parts = ("train", "val", "test")
    if masks := {part: graph[f"{part}_mask"].cpu() for part in parts if f"{part}_mask" in graph}:
        are_masks = all(mask.dtype == torch.bool and mask.shape == (len(nodes),) for mask in masks.values())
        if not are_masks or torch.stack(list(masks.values())).sum(0).max() > 1:
            raise VecformerError("The graph's masks must have one boolean per node, and must not overlap.")
        nodes["split"] = np.select([mask.numpy() for mask in masks.values()], list(masks), "")
        settings["split"] = "split"
    return settings
