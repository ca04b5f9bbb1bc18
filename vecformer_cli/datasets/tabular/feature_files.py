"""`--features`: a matrix with one row per node, or JSON from each id to its features' numbers."""

import json
import logging
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import is_zipfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.graphs import Matrix, require_finite, whole_numbers
from vecformer_cli.datasets.in_memory import content
from vecformer_cli.datasets.tabular.links import places_of
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.files import reading
from vecformer_cli.tables.cells import as_text

log = logging.getLogger(__name__)

MOST_FEATURES = 50_000_000
_FIX = (
    "Mend it. --features takes .npy, SciPy's sparse .npz, or JSON from each id to a list of feature numbers."
)


class FeatureMatrix(NamedTuple):
    values: Matrix  # in the order of the nodes
    is_open_ended: bool  # its width is only the largest number that it happens to use


def read_features(ids: pa.Array, options: TableOptions) -> FeatureMatrix:
    source = content(options.features)
    is_path = isinstance(source, Path)
    with reading(source if is_path else "the features", _FIX):
        if is_path and source.name.lower().endswith((".json", ".json.gz")):
            return FeatureMatrix(_from_json(source, ids, options), is_open_ended=True)
        if is_path:
            source = sp.load_npz(source) if is_zipfile(source) else np.load(source, allow_pickle=False)
        matrix = _checked(source if sp.issparse(source) else np.asarray(source), len(ids))
    return FeatureMatrix(_in_node_order(matrix, ids, options), is_open_ended=False)


def _checked(matrix: Matrix, nodes: int) -> Matrix:
    if matrix.ndim != 2 or matrix.shape[0] != nodes or not 0 < matrix.shape[1] <= MOST_FEATURES:
        raise ValueError(f"its shape is {matrix.shape}, where {nodes:,} nodes need one row each")
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"it holds {matrix.dtype}, not numbers")
    if sp.issparse(matrix):
        if hasattr(matrix, "check_format"):  # an index out of range would otherwise reach compiled code
            matrix.copy().check_format()
        matrix = sp.csr_array(matrix, copy=True)
        matrix.sum_duplicates()
    return require_finite(matrix)


def _in_node_order(matrix: Matrix, ids: pa.Array, options: TableOptions) -> Matrix:
    if options.feature_rows == "table":
        return matrix
    count = np.arange(len(ids))
    rows = pc.index_in(as_text(ids), as_text(pa.array(count))).fill_null(-1).to_numpy()
    if (rows < 0).any():
        if options.feature_rows == "id" or options.nodes is None:
            raise VecformerError(
                f"The ids are not 0 to {len(ids) - 1}, so they cannot number the rows of --features. Give "
                "--nodes in the rows' order."
            )
        return matrix
    if (rows == count).all():
        return matrix
    if options.feature_rows is None and options.nodes is not None:
        raise VecformerError(
            f"The ids are 0 to {len(ids) - 1} in another order, so a row of --features may belong to that "
            "row of --nodes or to that id. Add --set feature_rows=table or --set feature_rows=id."
        )
    return matrix[rows]


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    listed: dict[str, Any] = {}
    for name, numbers in pairs:
        if name.strip() in listed or not isinstance(numbers, list):
            raise ValueError(f"the id '{name}' must have one list of numbers")
        listed[name.strip()] = numbers
    return listed


def _from_json(path: Path, ids: pa.Array, options: TableOptions) -> sp.csr_array:
    with pa.input_stream(path) as stream:
        listed = json.loads(stream.read(), object_pairs_hook=_no_repeats)
    if not isinstance(listed, dict):
        raise ValueError("it is not an object with ids as its keys")
    rows = places_of(pa.chunked_array([list(listed)], pa.large_string()), ids)
    if (rows < 0).any() and options.unknown_nodes == "refuse":
        raise VecformerError(
            f"{path} has the id '{list(listed)[rows.argmin()]}', which is no node's. "
            "Add the node, check --id, or add --set unknown_nodes=drop."
        )
    if lacking := len(ids) - np.count_nonzero(rows >= 0):
        log.warning("%s nodes are not in %s, and have none of its features.", f"{lacking:,}", path)
    rows = rows.repeat(list(map(len, listed.values())))
    columns = whole_numbers(list(chain.from_iterable(listed.values())), "the features' numbers")
    if not (len(columns) and 0 <= columns.min() <= columns.max() < MOST_FEATURES):
        raise ValueError(f"the features must be numbered from 0 to {MOST_FEATURES - 1:,}")
    entries = rows[rows >= 0], columns[rows >= 0]
    return sp.csr_array((np.ones(len(entries[0]), bool), entries), (len(ids), columns.max() + 1)).astype(
        np.float32
    )
