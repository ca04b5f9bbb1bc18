"""The nodes' ids, and the edges between them."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from vecformer_cli.core import VecformerError, plain
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.datasets.tabular.spellings import Ids, as_whole_numbers
from vecformer_cli.tables import Table
from vecformer_cli.tables.cells import as_finite_numbers, as_text, folded

log = logging.getLogger(__name__)

SOURCES, TARGETS = ("source", "src", "from"), ("target", "dst", "to")


def id_keys(ids: Ids) -> pa.Array:
    """Text that is equal for two spellings of one id: 95 and 95.0, or ann and Ann."""
    return folded(as_whole_numbers(ids))


def id_column(nodes: Table, name: str | None) -> int:
    if name is not None:
        return nodes.place(name)
    if (place := nodes.find("id", "node_id", "node")) is None:
        # pandas saves its index, which may be the ids, as a first column without a name.
        place = next(iter(nodes.named_places()), 0)
        cells = nodes.text(place)
        if (
            len(cells.unique()) < len(cells)
            or pc.any(pc.match_substring_regex(cells, r"^-?\d*[.,]\d{3,}")).as_py()
        ):
            place = 0
    log.info("No --id given: using the column '%s'.", nodes.names[place])
    return place


def node_ids(nodes: Table, place: int) -> pa.Array:
    ids = nodes.filled(place).combine_chunks()
    if not len(ids):
        raise VecformerError(f"{nodes.source} has a header but no rows. Give one row per node.")
    first = pc.index_in(ids, ids).to_numpy()
    if len(repeats := np.flatnonzero(first != np.arange(len(ids)))):
        row = repeats[0]
        raise nodes.fault(
            row,
            f"the id '{ids[row]}' is also in row {nodes.row_numbers[first[row]]} ({len(repeats):,} repeats "
            "in all). Keep one row per node, or name another column with --id",
        )
    return ids


def places_of(names: pa.ChunkedArray, ids: pa.Array) -> np.ndarray:
    """Each name's node, or -1. Letter case counts only where it tells two nodes apart."""
    if names.type != ids.type:
        names, ids = as_text(names), as_text(ids)
    places = pc.index_in(names, ids)
    if places.null_count and ids.type == pa.large_string():
        lowered = folded(ids)
        if len(pc.unique(lowered)) == len(ids):
            places = pc.index_in(folded(names), lowered)
    return places.fill_null(-1).to_numpy()


def end_columns(edges: Table, options: TableOptions) -> list[int]:
    weight = edges.find(options.weight) if options.weight else None
    ends = [None if name is None else edges.place(name) for name in (options.source, options.target)]
    if ends == [None, None] and None not in (usual := [edges.find(*SOURCES), edges.find(*TARGETS)]):
        ends = usual
    free = [place for place in edges.named_places() if place not in (weight, *ends)]
    if len(free) < ends.count(None) or ends[0] == ends[1] is not None:
        raise VecformerError(
            f"{edges.source} needs two columns, one for each end of an edge. It has: "
            f"{', '.join(edges.names)}."
        )
    return [free.pop(0) if place is None else place for place in ends]


def with_every_edge(edges: Table, ids: pa.Array | None, has_header: bool | None) -> Table:
    """Where the file has no header, its first row is an edge too."""
    if has_header is not None:
        return edges if has_header else edges.without_header()
    if not edges.may_lack_header or 0 not in edges.named_places():
        return edges
    names = edges.names[:2]
    known = (
        pa.chunked_array([as_text(ids)])
        if ids is not None
        else pa.chunked_array(
            [chunk for place in range(len(names)) for chunk in edges.text(place).chunks], pa.large_string()
        )
    )
    are_nodes = (places_of(pa.chunked_array([names], pa.large_string()), known.combine_chunks()) >= 0).any()
    is_usual = {plain(name) for name in names} <= {*SOURCES, *TARGETS}
    are_numbers = all(name.isdecimal() for name in names)
    if ids is None and not (are_nodes or are_numbers or is_usual):
        log.warning(
            "Taking %s as the header of %s. If that is an edge, add --set edge_header=false.",
            ", ".join(names),
            edges.source,
        )
    return edges.without_header() if (are_nodes or are_numbers) and not is_usual else edges


def ids_in(edges: Table, options: TableOptions) -> pa.Array:
    """For a graph without a table of nodes."""
    chunks = [chunk for place in end_columns(edges, options) for chunk in as_text(edges.filled(place)).chunks]
    return pc.unique(pa.chunked_array(chunks, pa.large_string()))


def adjacency(edges: Table, ids: pa.Array, nodes_source: str, options: TableOptions) -> sp.csr_array:
    """Sources × targets, without self-loops. It is boolean, or holds the weights as they are given."""
    if not len(edges):
        raise VecformerError(f"{edges.source} has no edges. Give one row per edge.")
    columns = end_columns(edges, options)
    with ThreadPoolExecutor(2) as pool:
        source, target = pool.map(lambda place: places_of(edges.filled(place), ids), columns)
    known = (source >= 0) & (target >= 0)
    if unknown := len(known) - np.count_nonzero(known):
        row = int(known.argmin())
        name = edges.text(columns[int(source[row] >= 0)])[row].as_py()
        if options.unknown_nodes == "refuse":
            raise edges.fault(
                row,
                f"'{name}' is not an id in {nodes_source}{_near_miss(name, ids)}. Edges with an unknown end: "
                f"{unknown:,}. Add those nodes, check --id, --source and --target, or add --set "
                "unknown_nodes=drop",
            )
        log.warning("Leaving out %s edges to unknown nodes, such as '%s'.", f"{unknown:,}", name)
    weights = _weights(edges, options.weight) if options.weight else known
    kept = known & (source != target) & (weights > 0)
    if not kept.all():
        source, target, weights = source[kept], target[kept], weights[kept]
    matrix = sp.csr_array((weights, (source, target)), (len(ids), len(ids)))
    if not options.directed:  # an edge that is listed from both ends is one edge
        matrix = matrix.maximum(matrix.T)
    count = matrix.nnz // (1 if options.directed else 2)
    notes = {
        "self-loops or edges of weight 0 left out": len(kept) - len(source) - unknown,
        "repeats merged": len(source) - count,
    }
    log.info(
        "%s: %s %s edges from '%s' to '%s'%s.",
        edges.source,
        f"{count:,}",
        "directed" if options.directed else "undirected",
        *(edges.names[place] for place in columns),
        "".join(f"; {number:,} {what}" for what, number in notes.items() if number),
    )
    return matrix


def _near_miss(name: str, ids: pa.Array) -> str:
    """Spreadsheets drop leading zeros, and pandas adds decimals."""
    number = r"^0+(\d)|\.0*$"
    row = pc.index(
        pc.replace_substring_regex(as_text(ids), number, r"\1"), re.sub(number, r"\1", name)
    ).as_py()
    return f", which has '{ids[row]}'" if row >= 0 else ""


def _weights(edges: Table, name: str) -> np.ndarray:
    weights = edges.parsed(place := edges.place(name), as_finite_numbers)
    if not (fits := weights >= 0).all():
        raise edges.fault(
            int(fits.argmin()), f"the weight in '{edges.names[place]}' is blank or negative. Mend it"
        )
    return weights
