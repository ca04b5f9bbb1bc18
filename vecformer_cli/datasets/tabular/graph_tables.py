"""The two tables of a graph, read and joined by their ids."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from vecformer_cli.core import VecformerError, plain
from vecformer_cli.datasets.base import Purpose
from vecformer_cli.datasets.in_memory import InMemory, content
from vecformer_cli.datasets.tabular.ends import end_columns, require_one_kind_of_id, with_every_edge
from vecformer_cli.datasets.tabular.feature_files import is_json, rows_of_nodes
from vecformer_cli.datasets.tabular.links import Links, adjacency, id_column, ids_in, node_ids
from vecformer_cli.datasets.tabular.matrices import read_edges
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.datasets.tabular.spellings import require_all_digits
from vecformer_cli.datasets.tabular.splits import split_column
from vecformer_cli.datasets.tabular.unlisted import with_unlisted
from vecformer_cli.tables import Table, read_table
from vecformer_cli.tables.packing import PARQUET, WORKBOOKS, format_of

# The settings that are about the table of nodes.
_FLAGS = ("id", "ignore", "categorical", "environment")
_SETTINGS = ("missing", "unlabelled", "dates", "unknown_nodes")


class GraphTables(NamedTuple):
    nodes: Table  # one row per node
    reserved: dict[int, str]  # the columns that are no features, and what they are instead
    ids: pa.Array
    adjacency: sp.csr_array
    settled: dict[str, Any]  # the options that had to be guessed, which a run keeps for later tables


def read_graph_tables(options: TableOptions, purpose: Purpose) -> GraphTables:
    if options.edges is None:
        raise VecformerError("--edges is missing. Give the table with one row per edge.")
    if options.nodes is None and options.label and purpose.reads_labels:
        raise VecformerError("--nodes is missing. Give the table with each node's id and label.")
    given = [f"--{name}" for name in _FLAGS if getattr(options, name)]
    given += [f"--set {name}" for name in _SETTINGS if getattr(options, name)]
    if given and options.nodes is None and not options.is_from_a_run:
        raise VecformerError(f"{given[0]} is about the table of nodes. Add --nodes, or leave it out.")
    nodes, id_place, ids, edges, ends, is_matrix = _read(options)
    reserved = _reserved(nodes, id_place, options, purpose)
    if not options.is_from_a_run:
        _require_effects(nodes, reserved, is_matrix, options)
    settled = _settled(nodes, id_place, edges, ends, options)
    nodes, edges = map(_with_mark, (nodes, edges), options.thousands, (options, options))
    links, last = Links.between(edges, ends, ids), len(nodes) - 1
    if plain(ids[last]) in ("total", "totals", "grandtotal", "sum") and last not in links.places:
        raise nodes.fault(last, f"'{ids[last]}' has no edges, and seems to be a row of totals. Delete it")
    if not links.is_known.all():
        require_all_digits(nodes, id_place)
    if options.unknown_nodes != "drop" and not links.is_known.all():
        nodes = with_unlisted(nodes, id_place, links, reserved, options)
        nodes = _in_order_of_features(nodes, id_place, options)
        ids = nodes.columns[id_place].combine_chunks()
        links, settled["unknown_nodes"] = Links.between(edges, ends, ids), "add"
    return GraphTables(nodes, reserved, ids, adjacency(links, len(ids), options), settled)


def _read(options: TableOptions) -> tuple[Table, int, pa.Array, Table, list[int], bool]:
    """The nodes, their ids' column, the ids, the edges, their ends' columns, and if they were a matrix."""
    nodes, place, ids = None, 0, None
    if options.nodes is not None:
        nodes = read_table(content(options.nodes), "the nodes", options.encoding)
        ids = node_ids(nodes, place := id_column(nodes, options.id))
    edges, names = read_edges(content(options.edges), ids, options)
    if names is None:
        edges = with_every_edge(edges, ids, options)
    ends = end_columns(edges, ids, options) if names is None else [0, 1]
    require_one_kind_of_id(edges, ends)
    if nodes is None:
        ids = ids_in(edges, ends) if names is None else names
        called = f"the nodes of {edges.source}"
        nodes = Table(called, ["id"], [pa.chunked_array([ids])], range(1, len(ids) + 1))
    return nodes, place, ids, edges, ends, names is not None


def _reserved(nodes: Table, id_place: int, options: TableOptions, purpose: Purpose) -> dict[int, str]:
    """Of two roles for one column, the later holds."""
    find = nodes.find if purpose.task else nodes.place  # later data need not have what was ignored
    split = split_column(nodes, purpose.split)
    roles: dict[str, list[int | None]] = {
        "environment": [find(options.environment)] if options.environment else [],
        "split": [split[1]] if split else [],
        "ignored column": [find(name) for name in options.ignore],
        "id": [id_place],
        "label": [nodes.place(name) for name in options.label if not purpose.to_predict],
    }
    return {place: role for role, places in roles.items() for place in places if place is not None}


def _require_effects(nodes: Table, reserved: dict[int, str], is_matrix: bool, options: TableOptions) -> None:
    for name in options.categorical:
        if role := reserved.get(nodes.place(name)):
            fix = "Take it out of --categorical."
            fix += " --task classification makes classes of a label." * (role == "label")
            flag = "--ignore" if role == "ignored column" else f"--{role}"
            raise VecformerError(f"'{name}' is the column of {flag}, so it is no feature. {fix}")
    if is_matrix and (options.source or options.target or options.edge_header is not None):
        fix = "Leave out --source, --target and --set edge_header."
        raise VecformerError(f"--edges is an adjacency matrix. {fix}")
    is_from_memory = isinstance(options.edges, InMemory)  # as a PyG graph is, which may have no features
    if options.feature_rows and not (is_matrix or _has_feature_matrix(options) or is_from_memory):
        raise VecformerError(
            "--set feature_rows is about the rows of a matrix, and there is none. Leave it out."
        )
    if options.encoding and not any(map(_may_be_text, (options.nodes, options.edges))):
        raise VecformerError("--encoding is about tables that are text, and there is none. Leave it out.")


def _may_be_text(file: str | None) -> bool:
    is_path = file is not None and not isinstance(file, InMemory)
    return is_path and format_of(Path(str(file))) not in PARQUET + WORKBOOKS


def _has_feature_matrix(options: TableOptions) -> bool:
    return options.features is not None and not is_json(content(options.features))


def _settled(
    nodes: Table, id_place: int, edges: Table, ends: list[int], options: TableOptions
) -> dict[str, Any]:
    names = [edges.names[place] for place in ends]
    others = [edges.names[place] for place in edges.named_places() if place not in ends]
    settled: dict[str, Any] = {"edge_columns": (*names, *others)}
    settled["unknown_nodes"] = options.unknown_nodes or "refuse"
    if not (options.decimal and options.is_from_a_run):  # that setting goes with the marks that it was for
        of_nodes, of_edges = options.thousands
        settled["thousands"] = nodes.thousands or of_nodes, edges.thousands or of_edges
    if options.nodes:
        settled["id"] = nodes.names[id_place]
    if options.directed and names[0] != names[1] and not all(map(str.isdecimal, names)):
        settled |= {"source": names[0], "target": names[1]}
    return settled


def _with_mark(table: Table, trained: str | None, options: TableOptions) -> Table:
    """The setting outranks what the table shows, unless it was meant for one that showed something else."""
    if options.is_from_a_run and table.thousands not in (None, trained):
        return table
    given = {"point": ",", "comma": ".", None: None}[options.decimal]
    # Semicolons come with decimal commas, so that training's points say nothing here.
    usual = None if table.has_semicolons and trained == "," else trained
    return replace(table, thousands=given or table.thousands or usual)


def _in_order_of_features(nodes: Table, id_place: int, options: TableOptions) -> Table:
    """Added nodes are in no row of the file, so only their ids can say which row of a matrix is theirs."""
    if not _has_feature_matrix(options):
        return nodes
    by_id = options.model_copy(update={"feature_rows": "id"})
    rows = rows_of_nodes(nodes.columns[id_place].combine_chunks(), by_id, "--features")
    return replace(nodes.take(np.argsort(rows)), whole=None)
