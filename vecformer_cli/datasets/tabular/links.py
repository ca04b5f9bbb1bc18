"""The nodes' ids, and the edges between them."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.datasets.tabular.spellings import Ids, as_whole_numbers, merged, require_all_digits
from vecformer_cli.tables import Table
from vecformer_cli.tables.cells import any_match, as_finite_numbers, as_text, folded

log = logging.getLogger(__name__)


def id_keys(ids: Ids) -> pa.Array:
    """Text that is equal for two spellings of one id: 95 and 95.0, or ann and Ann."""
    return folded(as_whole_numbers(ids))


def id_column(nodes: Table, name: str | None) -> int:
    if name is not None:
        return nodes.place(name)
    marked = [name for name in nodes.names if re.search(r":ID(\(.*\))?$", name)]  # by Neo4j
    if (place := nodes.find(*marked, "id", "node_id", "node")) is None:
        # pandas saves its index, which may be the ids, as a first column without a name.
        place = next(iter(nodes.named_places()), 0)
        cells = nodes.text(place)
        if len(cells.unique()) < len(cells) or any_match(cells, r"^-?\d*[.,]\d{3,}"):
            place = 0
    log.info("No --id given: using the column '%s'.", nodes.names[place])
    return place


def node_ids(nodes: Table, place: int) -> pa.Array:
    ids = nodes.filled(place).combine_chunks()
    if not len(ids):
        raise VecformerError(f"{nodes.source} has a header but no rows. Give one row per node.")
    keys = merged(ids) if ids.type == pa.large_string() else ids
    first = pc.index_in(keys, keys).to_numpy()
    if len(repeats := np.flatnonzero(first != np.arange(len(ids)))):
        require_all_digits(nodes, place)
        row, twin = repeats[0], ids[first[repeats[0]]]
        spelt = "" if twin == ids[row] else f", as '{twin}'"
        cause = f"the id '{ids[row]}' is also in row {nodes.row_numbers[first[row]]}{spelt}"
        fix = "Keep one row per node, or name another column with --id"
        raise nodes.fault(row, f"{cause} ({len(repeats):,} repeats in all). {fix}")
    return ids


def places_of(names: Ids, ids: pa.Array) -> np.ndarray:
    """Each name's node, or -1. Spelling counts only where it tells two nodes apart."""
    names = pa.chunked_array([names]) if isinstance(names, pa.Array) else names
    return _with_respelt(_exact_places(names, ids), names, ids)


def _exact_places(names: pa.ChunkedArray, ids: pa.Array) -> np.ndarray:
    if names.type != ids.type:
        names, ids = as_text(names), as_text(ids)
    return pc.index_in(names, ids).fill_null(-1).to_numpy()


def _with_respelt(places: np.ndarray, names: pa.ChunkedArray, ids: pa.Array) -> np.ndarray:
    if not (is_open := places < 0).any():
        return places
    places, rest = places.copy(), names.filter(is_open).combine_chunks().dictionary_encode("encode")
    found = np.full(len(rest.dictionary), -1)
    for spelling in (id_keys, as_whole_numbers):
        keys = spelling(ids)
        if len(pc.unique(keys)) == len(ids):
            found = pc.index_in(spelling(rest.dictionary), keys).fill_null(-1).to_numpy()
            break
    places[is_open] = found[rest.indices]
    return places


def share_of_ids(column: pa.ChunkedArray, ids: pa.Array) -> float:
    """Of its different values."""
    if pa.types.is_nested(column.type) or not len(values := column.unique().drop_null()):
        return 0
    return float(np.mean(places_of(values, ids) >= 0))


def ids_in(edges: Table, ends: list[int]) -> pa.Array:
    """The nodes that the edges name, each once."""
    distinct = [edges.filled(place).unique() for place in ends]
    ids = pc.unique(pa.chunked_array(map(as_text, distinct), pa.large_string()))
    whole = merged(ids)
    if not whole.equals(ids) or any(pa.types.is_floating(each.type) for each in distinct):
        for place in ends:
            require_all_digits(edges, place)
    return ids if len(whole := whole.unique()) == len(ids) else whole


class Links(NamedTuple):
    edges: Table
    ends: list[int]  # their columns
    places: np.ndarray  # 2 × edges: each end's node, or -1

    @classmethod
    def between(cls, edges: Table, ends: list[int], ids: pa.Array) -> Self:
        def find(end: int) -> np.ndarray:
            places = _exact_places(names := edges.filled(end), ids)
            if places.min() < 0:
                require_all_digits(edges, end)
            return _with_respelt(places, names, ids)

        if not len(edges):
            raise VecformerError(f"{edges.source} has no edges. Give one row per edge.")
        with ThreadPoolExecutor(2) as pool:
            return cls(edges, ends, np.stack(list(pool.map(find, ends))))

    @property
    def is_known(self) -> np.ndarray:
        return self.places.min(0) >= 0


def adjacency(links: Links, nodes: int, options: TableOptions) -> sp.csr_array:
    """Sources × targets, without self-loops. It is boolean, or holds the weights as they are given."""
    (edges, columns, (source, target)), known = links, links.is_known
    if unknown := len(known) - np.count_nonzero(known):
        row = int(known.argmin())
        name = edges.text(columns[int(source[row] >= 0)])[row].as_py()
        log.warning("Leaving out %s edges to unknown nodes, such as '%s'.", f"{unknown:,}", name)
    weights = _weights(edges, options.weight) if options.weight else known
    kept = known & (source != target) & (weights > 0)
    if not kept.all():
        source, target, weights = source[kept], target[kept], weights[kept]
    matrix = sp.csr_array((weights, (source, target)), (nodes, nodes))
    if not options.directed:  # an edge that is listed from both ends is one edge
        matrix = matrix.maximum(matrix.T)
    count = matrix.nnz // (1 if options.directed else 2)
    notes = {
        "self-loops or edges of weight 0 left out": len(kept) - len(source) - unknown,
        "repeats merged": len(source) - count,
    }
    kind, (start, end) = "directed" if options.directed else "undirected", (edges.names[at] for at in columns)
    changes = "".join(f"; {number:,} {what}" for what, number in notes.items() if number)
    log.info("%s: %s %s edges from '%s' to '%s'%s.", edges.source, f"{count:,}", kind, start, end, changes)
    return matrix


def _weights(edges: Table, name: str) -> np.ndarray:
    weights = edges.parsed(place := edges.place(name), as_finite_numbers)
    if not (fits := weights >= 0).all():
        cause = f"the weight in '{edges.names[place]}' is blank or negative"
        raise edges.fault(int(fits.argmin()), f"{cause}. Mend it")
    return weights
