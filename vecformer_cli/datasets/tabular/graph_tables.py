"""The two tables of a graph, read and joined by their ids."""

from typing import Any, NamedTuple

import pyarrow as pa
import scipy.sparse as sp

from vecformer_cli.core import VecformerError, plain
from vecformer_cli.datasets.base import Purpose
from vecformer_cli.datasets.in_memory import content
from vecformer_cli.datasets.tabular import links
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.tables import Table, read_table


class GraphTables(NamedTuple):
    nodes: Table  # one row per node
    id_place: int
    ids: pa.Array
    adjacency: sp.csr_array
    settled: dict[str, Any]  # the options that had to be guessed, which a run keeps for later tables


def read_graph_tables(options: TableOptions, purpose: Purpose) -> GraphTables:
    nodes, id_place, edges = _read(options, purpose)
    ids = links.node_ids(nodes, id_place)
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
    return GraphTables(nodes, id_place, ids, adjacency, settled)


def _read(options: TableOptions, purpose: Purpose) -> tuple[Table, int, Table]:
    """The nodes, their id's column, and the edges."""
    if options.edges is None:
        raise VecformerError("--edges is missing. Give the table with one row per edge.")
    if options.nodes is None and options.label and purpose.reads_labels:
        raise VecformerError("--nodes is missing. Give the table with each node's id and label.")
    if options.nodes is None:
        edges = links.with_every_edge(
            read_table(content(options.edges), "the edges"), None, options.edge_header
        )
        ids = links.ids_in(edges, options)
        nodes = Table(f"the nodes of {edges.source}", ["id"], [pa.chunked_array([ids])], range(len(ids)))
        return nodes, 0, edges
    nodes = read_table(content(options.nodes), "the nodes")
    place = links.id_column(nodes, options.id)
    edges = read_table(content(options.edges), "the edges")
    return (
        nodes,
        place,
        links.with_every_edge(edges, nodes.columns[place].combine_chunks(), options.edge_header),
    )
