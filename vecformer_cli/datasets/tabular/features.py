"""The node features of a graph in tables: its columns and its feature matrix, or else its structure."""

import hashlib
import logging
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
import torch
from pydantic import BaseModel
from torch import Tensor

from vecformer_cli.core import Task, VecformerError, shell_word
from vecformer_cli.datasets.base import FittedFeatures, Split
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.graphs import Matrix, to_tensor
from vecformer_cli.datasets.leaks import gives_away, warn_of_leaks
from vecformer_cli.datasets.structure import structural_features
from vecformer_cli.datasets.tabular.columns import Column, fit_column
from vecformer_cli.datasets.tabular.feature_files import FeatureMatrix
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.files import reading
from vecformer_cli.tables import Table
from vecformer_cli.tables.cells import as_text

log = logging.getLogger(__name__)

MOST_DESCRIBED = 60  # columns with a line each


class Fitted(BaseModel):
    columns: list[Column]
    matrix_width: int
    weight_unit: float | None = None  # the mean weight of an edge in training


def mean_weight(weights: np.ndarray) -> float:
    return float(weights.mean()) if len(weights) else 1.0


def in_unit(weights: np.ndarray, unit: float) -> np.ndarray:
    return (weights * (1 / unit)).astype(np.float32)


@dataclass
class NodeFeatures(FittedFeatures):
    nodes: Table
    ids: pa.Array
    reserved: dict[int, str]  # the columns that are no features, and what they are instead
    matrix: FeatureMatrix | None
    adjacency: sp.csr_array
    task: Task
    y: np.ndarray
    options: TableOptions
    period: Tensor | None  # the nodes that training may see, if not all

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for place, column in enumerate(self.nodes.columns):
            if self.reserved.get(place, "id") == "id" and not pa.types.is_nested(column.type):
                digest.update(_hashes(column).data)
        if self.matrix:
            values = self.matrix.values
            for part in (
                (values.indptr.astype(int), values.indices.astype(int), values.data)
                if sp.issparse(values)
                else [values]
            ):
                digest.update(np.ascontiguousarray(part).data)
        return digest.digest()

    def _among(self, rows: np.ndarray) -> "NodeFeatures":
        return replace(
            self,
            nodes=self.nodes.take(rows),
            ids=self.ids.take(rows),
            matrix=self.matrix and self.matrix._replace(values=self.matrix.values[rows]),
            adjacency=self.adjacency[rows][:, rows],
            y=self.y[rows],
            period=None,
        )

    def fit(self, split: Split) -> dict[str, Any]:
        if self.period is not None:
            log.info("Training sees only the nodes of its own period, and the edges among them.")
            return self._among(self.period.nonzero()[:, 0].numpy()).fit(split)
        categorical = {self.nodes.place(name) for name in self.options.categorical}
        columns, lines = [], []
        for place, name in enumerate(self.nodes.names):
            if place not in self.reserved:
                found = fit_column(
                    self.nodes, place, is_category=place in categorical, dates=self.options.dates
                )
                is_left_out = isinstance(found, str)
                lines.append(
                    (is_left_out, f"  {name or '(no name)'}: {'left out, as ' * is_left_out}{found}")
                )
                columns += [] if isinstance(found, str) else [found]
        shown = [
            line for number, (is_left_out, line) in enumerate(lines) if is_left_out or number < MOST_DESCRIBED
        ]
        shown += [f"  and {len(lines) - len(shown):,} more columns"] * (len(shown) < len(lines))
        if self.matrix:
            shown.append(f"  --features: {self.matrix.values.shape[1]:,} columns")
        elif not columns:
            shown.append("  no features, so degrees and PageRank serve")
        log.info("%s: %s nodes\n%s", self.nodes.source, f"{len(self.ids):,}", "\n".join(shown))
        width = self.matrix.values.shape[1] if self.matrix else 0
        if self.matrix and self.matrix.is_open_ended:
            width = int(self.matrix.values.indices.max(initial=0)) + 1
        unit = mean_weight(self.adjacency.data) if self.options.weight else None
        return Fitted(columns=columns, matrix_width=width, weight_unit=unit).model_dump()

    def review(self, fitted: Any, split: Split) -> None:
        for column in Fitted.model_validate(fitted).columns:
            encoded = column.encode(self.nodes, self._place_of(column.name))
            if gives_away(encoded, self.task, self.y, split["train"].numpy()):
                log.warning(
                    "'%s' alone predicts the label, or one of its classes, almost perfectly. If it is not "
                    "known before the label is, it is a leak: train from the start with --ignore %s",
                    column.name,
                    shell_word(column.name.replace(",", "")),  # commas part names, which match without them
                )
        if self.matrix:
            warn_of_leaks(self.matrix.values, self.task, self.y, split["train"].numpy(), "--features")

    def apply(self, graph: Graph, fitted: Any) -> Graph:
        if "nodes" in graph and len(graph.nodes) < len(self.ids):
            return self._among(graph.nodes.numpy()).apply(graph, fitted)
        with reading("the run's columns", "Give it data of the kind that it was trained on."):
            fitted = Fitted.model_validate(fitted)
        blocks = [
            (f"'{column.name}'", column.encode(self.nodes, self._place_of(column.name)))
            for column in fitted.columns
        ]
        if fitted.matrix_width or self.matrix:
            blocks.append(("--features", self._matrix_of_width(fitted.matrix_width)))
        blocks = blocks or [
            (name, values[:, None]) for name, values in structural_features(self.adjacency).items()
        ]
        parts = [block for _, block in blocks]
        full = copy(graph)
        full.x = to_tensor(
            sp.hstack(list(map(sp.csr_array, parts))) if any(map(sp.issparse, parts)) else np.hstack(parts)
        )
        full.columns = [(name, block.shape[1]) for name, block in blocks]
        if (
            self.options.weight and fitted.weight_unit
        ):  # format version 1 has none, and takes each graph's mean
            full.edge_weight = torch.from_numpy(in_unit(self.adjacency.data, fitted.weight_unit))
        return full

    def _place_of(self, name: str) -> int:
        if (place := self.nodes.find(name)) is None:
            raise VecformerError(
                f"{self.nodes.source} lacks the column '{name}', which the run was trained on. Add it."
            )
        if place in self.reserved:
            raise VecformerError(
                f"The run was trained with '{name}' as a feature, so it cannot now be the "
                f"{self.reserved[place]}. Train again, with the same --label, --ignore and --split from the "
                "start."
            )
        return place

    def _matrix_of_width(self, width: int) -> Matrix:
        if not (self.matrix and width):
            raise VecformerError(
                f"The run was trained with{'out' * (not width)} --features. Give it data of that kind."
            )
        values = self.matrix.values
        if values.shape[1] != width:
            if not self.matrix.is_open_ended:
                raise VecformerError(
                    f"--features has {values.shape[1]:,} columns, and the run was trained on {width:,}. Give "
                    "it the same ones."
                )
            if values.indices.max(initial=0) >= width:
                log.warning("Leaving out the features from number %d on, which training never saw.", width)
            values = values.copy()
            values.resize(values.shape[0], width)
        return values


def _hashes(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_floating(column.type):
        return pd.util.hash_array(column.to_numpy(zero_copy_only=False))
    text = column if pa.types.is_binary(column.type) else pc.fill_null(as_text(column), "")
    return pd.util.hash_array(text.to_numpy(zero_copy_only=False), categorize=False)
