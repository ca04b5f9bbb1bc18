"""The node features of a graph in tables: its columns and its feature matrix, or else its structure."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
import torch
from pydantic import BaseModel
from torch import Tensor

from vecformer_cli.core import Task, VecformerError, shell_word
from vecformer_cli.datasets.base import FittedFeatures, Split, is_labelled
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.graphs import Matrix, to_tensor
from vecformer_cli.datasets.labels import read_labels
from vecformer_cli.datasets.leaks import LeakTest, warn_of_leak, warn_of_leaks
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


class Stacked(NamedTuple):
    """Blocks of features side by side."""

    x: Matrix
    columns: list[tuple[str, int]]  # each block's name and width

    def blocks(self, rows: np.ndarray) -> list[Matrix]:
        x, ends = self.x[rows], accumulate((width for _, width in self.columns), initial=0)
        return [x[:, start:end] for start, end in pairwise(ends)]


def mean_weight(weights: np.ndarray) -> float:
    return float(weights.mean()) if len(weights) else 1.0


def in_unit(weights: np.ndarray, unit: float) -> np.ndarray:
    return (weights * (1 / unit)).astype(np.float32)


@dataclass
class NodeFeatures(FittedFeatures):
    nodes: Table
    reserved: dict[int, str]  # the columns that are no features, and what they are instead
    matrix: FeatureMatrix | None
    adjacency: sp.csr_array
    task: Task
    y: np.ndarray
    options: TableOptions
    period: Tensor | None  # the nodes that training may see, if not all
    # What `fit` returned, and its features. Those serve until `review`, so that a training encodes once.
    kept: tuple[Any, Stacked] | None = None

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for place, column in enumerate(self.nodes.columns):
            if self.reserved.get(place, "id") == "id" and not pa.types.is_nested(column.type):
                digest.update(_hashes(column).data)
        if self.matrix:
            values = self.matrix.values
            is_sparse = sp.issparse(values)
            places = [values.indptr.astype(int), values.indices.astype(int)] if is_sparse else []
            for part in (*places, values.data if is_sparse else values):
                digest.update(np.ascontiguousarray(part).data)
        return digest.digest()

    def fit(self, split: Split) -> dict[str, Any]:
        nodes, adjacency, matrix = self.nodes, self.adjacency, self.matrix
        rows = None if self.period is None else self.period.nonzero()[:, 0].numpy()
        if rows is not None:
            log.info("Training sees only the nodes of its own period, and the edges among them.")
            nodes, adjacency = nodes.take(rows), adjacency[rows][:, rows]
        categorical = {nodes.place(name) for name in self.options.categorical}
        places = [place for place in range(len(nodes.names)) if place not in self.reserved]
        columns, blocks, lines = [], [], []
        for number, place in enumerate(places):
            found = fit_column(nodes, place, is_category=place in categorical, dates=self.options.dates)
            if isinstance(found, str):
                lines.append(f"  {nodes.names[place] or '(no name)'}: left out, as {found}")
                continue
            column, values = found
            place = self._place_of(column.name)  # later tables must find it by its name
            columns.append(column)
            blocks.append(column.encode(values if rows is None else column.read(self.nodes, place)))
            if number < MOST_DESCRIBED:
                lines.append(f"  {column.name}: {column}")
        if more := len(places) - len(lines):
            lines.append(f"  and {more:,} more columns")
        width = matrix.values.shape[1] if matrix else 0
        if matrix:
            lines.append(f"  --features: {width:,} columns")
        elif not columns:
            lines.append("  no features, so each node's place in the graph serves")
        log.info("%s: %s nodes\n%s", nodes.source, f"{len(nodes):,}", "\n".join(lines))
        if matrix and matrix.is_open_ended:
            width = int((matrix.values if rows is None else matrix.values[rows]).indices.max(initial=0)) + 1
        unit = mean_weight(adjacency.data) if self.options.weight else None
        fitted = Fitted(columns=columns, matrix_width=width, weight_unit=unit)
        stored = fitted.model_dump()
        self.kept = (stored, self._stacked(fitted, blocks)) if columns or matrix else None
        return stored

    def review(self, fitted: Any, split: Split) -> None:
        columns, training_rows = Fitted.model_validate(fitted).columns, split["train"].numpy()
        test = LeakTest(self.task, self.y, training_rows)
        if self.kept and self.kept[0] is fitted:
            blocks, self.kept = self.kept[1].blocks(test.rows), None
        else:
            blocks = [block[test.rows] for block in self._encoded(self.nodes, columns)]
        for column, block in zip(columns, blocks, strict=False):  # the last block may be the matrix
            if test.gives_away(block):
                name = shell_word(column.name.replace(",", ""))  # commas part names, which match without them
                warn_of_leak(f"'{column.name}'", f"train from the start with --ignore {name}")
        if self.matrix:
            warn_of_leaks(self.matrix.values, self.task, self.y, training_rows, "--features")

    def apply(self, graph: Graph, fitted: Any) -> Graph:
        kept = self.kept[1] if self.kept and self.kept[0] is fitted else None
        with reading("the run's columns", "Give it data of the kind that it was trained on."):
            fitted = Fitted.model_validate(fitted)
        rows = graph.nodes.numpy() if "nodes" in graph and len(graph.nodes) < len(self.nodes) else None
        adjacency = self.adjacency if rows is None else self.adjacency[rows][:, rows]
        if kept:
            x, columns = kept.x if rows is None else kept.x[rows], kept.columns
        elif fitted.columns or fitted.matrix_width or self.matrix:
            nodes = self.nodes if rows is None else self.nodes.take(rows)
            x, columns = self._stacked(fitted, list(self._encoded(nodes, fitted.columns)), rows)
        else:
            structure = structural_features(adjacency)
            x, columns = np.column_stack(list(structure.values())), [(name, 1) for name in structure]
        full = copy(graph)
        full.x, full.columns = to_tensor(x), columns
        full.is_featureless = not (fitted.columns or fitted.matrix_width)
        if self.options.weight and fitted.weight_unit:  # format version 1 has none, and takes a graph's mean
            full.edge_weight = torch.from_numpy(in_unit(adjacency.data, fitted.weight_unit))
        return full

    def has_label(self) -> np.ndarray:
        """Per node. It also holds for labels that are as yet too few to train on."""
        places = [place for name in self.options.label if (place := self.nodes.find(name)) is not None]
        with suppress(VecformerError):
            if places:
                return is_labelled(
                    torch.from_numpy(read_labels(self.nodes, self.options.label, self.options, None)[1])
                ).numpy()
        table = self.nodes.with_blanks(self.options.unlabelled or (), places)
        return np.any([np.zeros(len(table), bool), *(table.columns[place].is_valid() for place in places)], 0)

    def _encoded(self, nodes: Table, columns: list[Column]) -> Iterator[Matrix]:
        return (column.encode(column.read(nodes, self._place_of(column.name))) for column in columns)

    def _stacked(self, fitted: Fitted, encoded: list[Matrix], rows: np.ndarray | None = None) -> Stacked:
        blocks = [(f"'{column.name}'", block) for column, block in zip(fitted.columns, encoded, strict=True)]
        if fitted.matrix_width or self.matrix:
            matrix = self._matrix_of_width(fitted.matrix_width)
            blocks.append(("--features", matrix if rows is None else matrix[rows]))
        # Each sparse matrix has a fixed cost, so dense neighbours are joined first.
        runs = groupby((block for _, block in blocks), sp.issparse)
        parts = [part for is_sparse, run in runs for part in (run if is_sparse else [np.hstack(list(run))])]
        x = sp.hstack(list(map(sp.csr_array, parts))) if any(map(sp.issparse, parts)) else parts[0]
        return Stacked(x, [(name, block.shape[1]) for name, block in blocks])

    def _place_of(self, name: str) -> int:
        if (place := self.nodes.find(name)) is None:
            lack = f"{self.nodes.source} lacks the column '{name}'"
            raise VecformerError(f"{lack}, which the run was trained on. Add it.")
        if place in self.reserved:
            raise VecformerError(
                f"The run was trained with '{name}' as a feature, so it cannot now be the "
                f"{self.reserved[place]}. Train from the start with the same --label, --ignore and --split."
            )
        return place

    def _matrix_of_width(self, width: int) -> Matrix:
        if not (self.matrix and width):
            how = "with" if width else "without"
            raise VecformerError(f"The run was trained {how} --features. Give it data of that kind.")
        values = self.matrix.values
        if values.shape[1] != width:
            if not self.matrix.is_open_ended:
                found = f"--features has {values.shape[1]:,} columns"
                raise VecformerError(f"{found}, and the run was trained on {width:,}. Give it the same ones.")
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
