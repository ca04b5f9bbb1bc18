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
from vecformer_cli.datasets.tabular.splits import groups_in, splits_of


class Tables(Loader):
    """Your own graph: --nodes and --edges."""

    options_class = TableOptions
    options: TableOptions
    settings: ClassVar[Mapping[str, Any]] = {"calibration": "bias"}

    def load(self, seed: int) -> Dataset:
        options, purpose = self.options, self.purpose
        nodes, reserved, ids, adjacency, settled = read_graph_tables(options, purpose)
        task = purpose.task or NO_TASK
        y = no_labels(task, len(ids))
        if has_labels := bool(options.label and purpose.reads_labels):
            are_indices = options.class_indices
            task, labels = read_labels(nodes, options.label, options, purpose.task, are_indices=are_indices)
            y = torch.from_numpy(labels)
        labelled = task if has_labels else None
        splits, periods = splits_of(nodes, purpose.split, labelled, y, options.dates, seed)
        environment = None
        if options.environment and (place := nodes.find(options.environment)) is not None:
            environment = groups_in(nodes, place, None if purpose.task else y, "environment")
        nodes = nodes.with_blanks(options.missing, set(range(len(nodes.names))) - set(reserved))
        entries = adjacency.tocoo(copy=False)
        edge_index = torch.from_numpy(np.stack([entries.row, entries.col], dtype=np.int64))
        graph = Graph(x=torch.zeros(len(ids), 0), edge_index=edge_index, y=y, environment=environment)
        if options.weight:
            graph.edge_weight = torch.from_numpy(in_unit(entries.data, mean_weight(entries.data)))
        matrix = None if options.features is None else read_features(ids, options)
        period = periods.get("train")
        features = NodeFeatures(nodes, reserved, matrix, adjacency, task, y.numpy(), options, period)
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
