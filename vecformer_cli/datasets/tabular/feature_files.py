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
from numpy.lib.format import MAGIC_PREFIX

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.graphs import Matrix, require_finite, whole_numbers
from vecformer_cli.datasets.in_memory import content
from vecformer_cli.datasets.tabular.links import id_keys, places_of
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.files import reading
from vecformer_cli.tables.cells import as_text
from vecformer_cli.tables.packing import files_in, format_of

log = logging.getLogger(__name__)

MOST_FEATURES = 50_000_000
_FIX = (
    "--features takes .npy, SciPy's sparse .npz, or JSON from each id to a list of numbers. Features in a "
    "table belong among the columns of --nodes."
)


class FeatureMatrix(NamedTuple):
    values: Matrix  # in the order of the nodes
    is_open_ended: bool  # its width is only the largest number that it happens to use


def read_features(ids: pa.Array, options: TableOptions) -> FeatureMatrix:
    source = content(options.features)
    is_path = isinstance(source, Path)
    with reading(source if is_path else "the features", _FIX):
        if is_json(source):
            return _from_json(source, ids, options)
        if is_path:
            source = load_array(source)
        matrix = checked(source if sp.issparse(source) else np.asarray(source), len(ids))
    rows = rows_of_nodes(ids, options, "--features")
    return FeatureMatrix(matrix if (rows == np.arange(len(ids))).all() else matrix[rows], is_open_ended=False)


def is_json(source: Any) -> bool:
    return isinstance(source, Path) and format_of(source) == ".json"


def load_array(path: Path) -> Matrix:
    with path.open("rb") as file:
        is_npy = file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX
    if not (is_npy or is_zipfile(path)):
        raise ValueError("it is no array that NumPy or SciPy saved")
    try:
        return np.load(path, allow_pickle=False) if is_npy else sp.load_npz(path)
    except ValueError as error:
        if "pickle" in str(error):  # NumPy's advice would let the file run code
            raise ValueError("it holds Python objects, not numbers") from error
        raise


def checked(matrix: Matrix, nodes: int) -> Matrix:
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


def rows_of_nodes(ids: pa.Array, options: TableOptions, matrix: str) -> np.ndarray:
    """Each node's row in a matrix that names none."""
    count = np.arange(len(ids))
    if options.feature_rows == "table":
        return count
    rows = pc.index_in(id_keys(ids), as_text(pa.array(count))).fill_null(-1).to_numpy()
    if (rows < 0).any():
        if options.feature_rows == "id" or options.nodes is None:
            raise VecformerError(
                f"The ids are not 0 to {len(ids) - 1}, so they cannot number the rows of {matrix}. Give "
                "--nodes with every node, in the rows' order."
            )
        return count
    if (rows != count).any() and options.feature_rows is None and options.nodes is not None:
        raise VecformerError(
            f"The ids are 0 to {len(ids) - 1} in another order, so a row of {matrix} may belong to that "
            "row of --nodes or to that id. Add --set feature_rows=table or --set feature_rows=id."
        )
    return rows


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    listed: dict[str, Any] = {}
    for name, numbers in pairs:
        if name.strip() in listed or not isinstance(numbers, list):
            raise ValueError(f"the id '{name}' must have one list of numbers")
        listed[name.strip()] = numbers
    return listed


def _from_json(path: Path, ids: pa.Array, options: TableOptions) -> FeatureMatrix:
    file, *others = files_in(path)
    if others:
        raise ValueError("it holds several files")
    listed = json.loads(file.read(), object_pairs_hook=_no_repeats)
    if not isinstance(listed, dict):
        raise ValueError("it is not an object with ids as its keys")
    rows = places_of(pa.array(list(listed), pa.large_string()), ids)
    if (rows < 0).any() and options.unknown_nodes != "drop":
        fix = "Add the node, check --id, or add --set unknown_nodes=drop."
        raise VecformerError(f"{path} has the id '{list(listed)[rows.argmin()]}', which is no node's. {fix}")
    if (counts := np.bincount(rows[rows >= 0], minlength=1)).max() > 1:
        raise ValueError(f"the id '{ids[counts.argmax()]}' must have one list of numbers")
    if lacking := len(ids) - np.count_nonzero(rows >= 0):
        log.warning("%s nodes are not in %s, and have none of its features.", f"{lacking:,}", path)
    lengths, numbers = list(map(len, listed.values())), np.array(list(chain.from_iterable(listed.values())))
    if len({*lengths}) == 1 and _are_values(numbers, lengths[0]):
        vectors = np.zeros((len(ids), lengths[0]))
        vectors[rows[rows >= 0]] = numbers.reshape(len(rows), -1)[rows >= 0]
        return FeatureMatrix(checked(vectors, len(ids)), is_open_ended=False)
    rows, columns = rows.repeat(lengths), whole_numbers(numbers, "the features' numbers")
    if not (len(columns) and 0 <= columns.min() <= columns.max() < MOST_FEATURES):
        raise ValueError(f"the features must be numbered from 0 to {MOST_FEATURES - 1:,}")
    entries = rows[rows >= 0], columns[rows >= 0]
    marks = sp.csr_array((np.ones(len(entries[0]), bool), entries), (len(ids), columns.max() + 1))
    return FeatureMatrix(marks.astype(np.float32), is_open_ended=True)


def _are_values(numbers: np.ndarray, length: int) -> bool:
    """Whether lists of this one length cannot be the numbers of the features that a node has."""
    if numbers.dtype.kind not in "if" or not len(numbers):
        return False
    return bool((numbers != numbers.round()).any() or numbers.min() < 0 or numbers.max() + 1 < length)
