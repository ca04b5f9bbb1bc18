"""The dataset of `--nodes` and `--edges`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch

from vecformer_cli.datasets.base import NO_TASK, Dataset, Loader, no_labels
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.labels import metrics_for, read_labels
from vecformer_cli.datasets.tabular.feature_files import read_features
from vecformer_cli.datasets.tabular.features import NodeFeatures, in_unit, mean_weight
from vecformer_cli.datasets.tabular.graph_tables import read_graph_tables
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.datasets.tabular.splits import (
    by_time,
    groups_in,
    periods_of,
    split_by,
    split_column,
    stratified,
)


class Tables(Loader):
    """Your own graph: --nodes and --edges."""

    options_class = TableOptions
    options: TableOptions
    settings: ClassVar[Mapping[str, Any]] = {"calibration": "bias"}

    def load(self, seed: int) -> Dataset:
        options, purpose = self.options, self.purpose
        nodes, id_place, ids, adjacency, settled = read_graph_tables(options, purpose)
        find = nodes.find if purpose.task else nodes.place  # later data need not have what was ignored
        reserved = {place: "ignored column" for place in map(find, options.ignore) if place is not None} | {
            id_place: "id"
        }
        task, splits, periods = purpose.task or NO_TASK, {}, {}
        y = no_labels(task, len(ids))
        if options.label and purpose.reads_labels:
            task, labels = read_labels(
                nodes, options.label, options, purpose.task, are_indices=options.class_indices
            )
            y = torch.from_numpy(labels)
            reserved |= {nodes.place(name): "label" for name in options.label}
            splits["stratified"] = stratified(task, y, seed)
        if purpose.split and (by := split_column(nodes, purpose.split)):
            reserved.setdefault(by[1], "split")
            if by[0] == "time":
                periods = periods_of(nodes, by[1], y, options.dates)
            if splits:
                splits[purpose.split] = (
                    by_time(periods, y) if periods else split_by(by[0], nodes, by[1], task, y, seed)
                )
        environment = None
        if options.environment and (place := find(options.environment)) is not None:
            reserved.setdefault(place, "environment")
            environment = groups_in(nodes, place, None if purpose.task else y, "environment")
        nodes = nodes.with_blanks(options.missing, set(range(len(nodes.names))) - set(reserved))
        entries = adjacency.tocoo(copy=False)
        graph = Graph(
            x=torch.zeros(len(ids), 0),
            edge_index=torch.from_numpy(np.stack([entries.row, entries.col], dtype=np.int64)),
            edge_weight=torch.from_numpy(in_unit(entries.data, mean_weight(entries.data)))
            if options.weight
            else None,
            y=y,
            environment=environment,
        )
        matrix = None if options.features is None else read_features(ids, options)
        features = NodeFeatures(
            nodes, ids, reserved, matrix, adjacency, task, y.numpy(), options, periods.get("train")
        )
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
            periods=periods,
        )
