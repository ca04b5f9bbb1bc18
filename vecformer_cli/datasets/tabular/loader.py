"""The dataset of `--nodes` and `--edges`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch

from vecformer_cli.core import Task, VecformerError, plain
from vecformer_cli.datasets.base import Dataset, Loader, no_labels
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.in_memory import content
from vecformer_cli.datasets.tabular import links
from vecformer_cli.datasets.tabular.feature_files import read_features
from vecformer_cli.datasets.tabular.features import NodeFeatures
from vecformer_cli.datasets.tabular.labels import metrics_for, read_labels
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.datasets.tabular.splits import groups_in, split_by, split_column, stratified
from vecformer_cli.tables import Table, read_table

NO_TASK = Task("regression", ("no label",))  # for pretraining alone


class Tables(Loader):
    """Your own graph: --nodes and --edges."""

    options_class = TableOptions
    options: TableOptions
    settings: ClassVar[Mapping[str, Any]] = {"calibration": "bias"}

    def load(self, seed: int) -> Dataset:
        options, purpose = self.options, self.purpose
        nodes, id_place, edges = self._read()
        ids = links.node_ids(nodes, id_place)
        find = nodes.find if purpose.task else nodes.place  # later data need not have what was ignored
        reserved = {place: "ignored column" for place in map(find, options.ignore) if place is not None} | {
            id_place: "id"
        }
        task, splits = purpose.task or NO_TASK, {}
        y = no_labels(task, len(ids))
        if options.label and purpose.reads_labels:
            task, labels = read_labels(nodes, options, purpose.task)
            y = torch.from_numpy(labels)
            reserved |= {nodes.place(name): "label" for name in options.label}
            splits["stratified"] = stratified(task, y, seed)
        if purpose.split and (by := split_column(nodes, purpose.split)):
            reserved.setdefault(by[1], "split")
            if splits:
                splits[purpose.split] = split_by(by[0], nodes, by[1], task, y, seed, options.dates)
        environment = None
        if options.environment and (place := find(options.environment)) is not None:
            reserved.setdefault(place, "environment")
            environment = groups_in(nodes, place, None if purpose.task else y, "environment")
        adjacency = links.adjacency(edges, ids, nodes.source, options)
        if plain(ids[-1]) in ("total", "totals", "grandtotal", "sum") and not (
            adjacency[[-1]].nnz or adjacency[:, [-1]].nnz
        ):
            raise nodes.fault(
                len(ids) - 1, f"'{ids[-1]}' has no edges, and seems to be a row of totals. Delete it"
            )
        ends = [edges.names[place] for place in links.end_columns(edges, options)]
        settled = {"id": nodes.names[id_place]} if options.nodes else {}
        if options.directed and not all(map(str.isdecimal, ends)):
            settled |= {"source": ends[0], "target": ends[1]}
        nodes = nodes.with_blanks(options.missing, set(range(len(nodes.names))) - set(reserved))
        del edges
        entries = adjacency.tocoo(copy=False)
        graph = Graph(
            x=torch.zeros(len(ids), 0),
            edge_index=torch.from_numpy(np.stack([entries.row, entries.col], dtype=np.int64)),
            edge_weight=torch.from_numpy(entries.data) if options.weight else None,
            y=y,
            environment=environment,
        )
        matrix = None if options.features is None else read_features(ids, options)
        features = NodeFeatures(nodes, ids, reserved, matrix, adjacency, task, y.numpy(), options)
        pa.default_memory_pool().release_unused()
        return Dataset(
            task,
            graph,
            splits,
            metrics=metrics_for(task, y.numpy()),
            fitted_features=features,
            ids=ids,
            columns=len(nodes.names) - len(reserved) + (matrix.values.shape[1] if matrix else 0),
            settled=settled,
        )

    def _read(self) -> tuple[Table, int, Table]:
        """The nodes, their id's column, and the edges."""
        options = self.options
        if options.edges is None:
            raise VecformerError("--edges is missing. Give the table with one row per edge.")
        if options.nodes is None and options.label and self.purpose.reads_labels:
            raise VecformerError("--nodes is missing. Give the table with each node's id and label.")
        if options.nodes is None:
            edges = links.with_every_edge(
                read_table(content(options.edges), "the edges"), None, options.edge_header
            )
            ids = links.ids_in(edges, options)
            return (
                Table(f"the nodes of {edges.source}", ["id"], [pa.chunked_array([ids])], range(len(ids))),
                0,
                edges,
            )
        nodes = read_table(content(options.nodes), "the nodes")
        place = links.id_column(nodes, options.id)
        edges = read_table(content(options.edges), "the edges")
        return (
            nodes,
            place,
            links.with_every_edge(edges, nodes.columns[place].combine_chunks(), options.edge_header),
        )
