"""Edges that come as an adjacency matrix or as PyG's two rows, turned into a table with one row per edge."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.graphs import Matrix
from vecformer_cli.datasets.tabular.ends import usual_ends
from vecformer_cli.datasets.tabular.feature_files import checked, load_array, rows_of_nodes
from vecformer_cli.datasets.tabular.links import id_keys, places_of
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.files import reading
from vecformer_cli.tables import Table, read_table
from vecformer_cli.tables.cells import CellError, as_finite_numbers, as_text

log = logging.getLogger(__name__)

FEWEST_COLUMNS = 5  # of numbers, that make a square table a matrix, whatever the numbers are


class Edges(NamedTuple):
    table: Table
    names: pa.Array | None = None  # of a matrix's rows, which need not all have an edge


def read_edges(source: Any, ids: pa.Array | None, options: TableOptions) -> Edges:
    called = str(source) if isinstance(source, Path) else "the edges"
    if isinstance(source, Path) and source.suffix.lower() in (".npy", ".npz"):
        with reading(source, "Mend it. --edges takes a table, .npy or SciPy's sparse .npz."):
            source = load_array(source)
            source = source if sp.issparse(source) else pd.DataFrame(source)
    if sp.issparse(source):
        with reading(called, "Give a square matrix."):
            return _listed(checked(source, source.shape[1]), None, called, ids, options)
    table = replace(read_table(source, "the edges", options.encoding), source=called)
    is_listed = len(table.names) < 3 or usual_ends(table)
    if is_listed or (options.source and table.find(options.source) is not None):
        return Edges(table)
    if found := _matrix_in(table):
        return _listed(*found, called, ids, options)
    if len(table.names) >= FEWEST_COLUMNS and len(table) > 2 and all(map(_has_bits, table.columns[1:5])):
        raise VecformerError(
            f"{called} seems to be an adjacency matrix, but has {len(table):,} rows and {len(table.names):,} "
            "columns. Make it square, or if it has one row per edge, add --source and --target."
        )
    return Edges(_from_two_rows(table))


def _has_bits(column: pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.match_substring_regex(as_text(column), r"(?i)^([01](\.0*)?|true|false)$")).as_py())


def _from_two_rows(table: Table) -> Table:
    is_wide = len(table.names) >= FEWEST_COLUMNS and len(table) <= 2 and all(map(str.isdecimal, table.names))
    rows = table.without_header() if is_wide and len(table) == 1 and table.may_lack_header else table
    if not is_wide or len(rows) != 2:
        return table
    ends = zip(*(as_text(column).to_pylist() for column in rows.columns), strict=True)
    columns = [pa.chunked_array([end], pa.large_string()) for end in ends]
    return Table(table.source, ["source", "target"], columns, range(1, len(rows.names) + 1))


def _matrix_in(table: Table) -> tuple[np.ndarray, pa.Array | None] | None:
    """Its cells and its nodes' names. Those may stand above it, beside it, both or neither."""
    rows, width = len(table), len(table.names)
    if not 0 <= width - rows <= 2:
        return None
    side = next(iter(set(range(width)) - set(table.named_places())), 0)  # where the rows' names would be
    others = [place for place in range(width) if place != side]
    above = pa.array([table.names[place] for place in others], pa.large_string())
    has_both = width - rows == 1 and not re.match(r"[-+]?\d|(?i:true|false)$", table.names[side])
    if has_both:
        names = table.text(side).combine_chunks()
        order = pc.index_in(id_keys(names), id_keys(above))
        if not order.null_count:
            others = [others[place] for place in order.to_pylist()]
        elif side in table.named_places() or not _count_rows(above):
            return None
    elif width == rows:
        names, others = pa.array(table.names, pa.large_string()), list(range(width))
    elif not table.may_lack_header:
        return None
    else:
        table = table.without_header()
        names = table.text(0).combine_chunks() if width - rows == 2 else None
        others = list(range(width - len(table), width))
    columns = [table.columns[place] for place in others]
    if len(columns) < 3 or (names is not None and len(names.unique()) < len(names)):
        return None
    if all(map(_has_bits, columns)):
        cells = [pc.match_substring_regex(as_text(column), "^[1tT]").fill_null(False) for column in columns]
        return np.column_stack(cells), names
    if len(columns) < FEWEST_COLUMNS and not has_both:
        return None
    try:
        for column in columns[:2]:
            as_finite_numbers(column, ",")
    except CellError:
        return None
    return np.nan_to_num(np.column_stack([table.parsed(place, as_finite_numbers) for place in others])), names


def _count_rows(names: pa.Array) -> bool:
    """As pandas and R name what has no name."""
    bare = pc.utf8_ltrim(names, "VX").to_pylist()
    return any(bare == list(map(str, range(first, first + len(names)))) for first in (0, 1))


def _listed(
    matrix: Matrix, names: pa.Array | None, called: str, ids: pa.Array | None, options: TableOptions
) -> Edges:
    count = matrix.shape[0]
    numbers = as_text(pa.array(np.arange(count)))
    if ids is not None and len(ids) == count:
        is_unnamed = names is None or names.equals(numbers)
        if is_unnamed or (_count_rows(names) and (places_of(names, ids) < 0).any()):
            names = ids.take(rows_of_nodes(ids, options, "the adjacency matrix").argsort())
    names = numbers if names is None else names
    entries = sp.coo_array(matrix)
    entries.eliminate_zeros()
    has_values = len(np.unique(entries.data)) > 1
    if has_values and not options.weight and (entries.nnz > count**2 / 2 or entries.data.min() < 0):
        raise VecformerError(
            f"{called} is an adjacency matrix whose numbers decide what is an edge. To use them as weights, "
            "add --weight weight. Or set the cells that are no edges to 0."
        )
    hint = " To use its numbers, add --weight weight." * (has_values and not options.weight)
    log.info("%s is an adjacency matrix of %s nodes.%s", called, f"{count:,}", hint)
    cells = names.take(entries.row), names.take(entries.col), pa.array(entries.data.astype(float))
    header, columns = ["source", "target", options.weight or "weight"], [pa.chunked_array([x]) for x in cells]
    return Edges(Table(called, header, columns, entries.row + 1), names)
