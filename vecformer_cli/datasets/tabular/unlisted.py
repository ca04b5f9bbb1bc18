"""Nodes that the edges name and the table of nodes does not: the rest of the graph, or a mistake."""

import logging
import shlex
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.tabular.columns import fit_column
from vecformer_cli.datasets.tabular.ends import usual_ends
from vecformer_cli.datasets.tabular.links import Links, ids_in, places_of, share_of_ids
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.tables import Table
from vecformer_cli.tables.cells import as_text, without_missing

log = logging.getLogger(__name__)

FEW = 0.2  # of the edges, that it can be right to drop


def with_unlisted(
    nodes: Table, id_place: int, links: Links, reserved: Collection[int], options: TableOptions
) -> Table:
    """A table without features labels some nodes of a larger graph. Otherwise the user must choose."""
    ids, named = nodes.columns[id_place].combine_chunks(), ids_in(links.edges, links.ends)
    places = places_of(named, ids)
    is_used = np.isin(np.arange(len(ids)), places)
    unlisted, used = named.filter(places < 0), int(is_used.sum())
    taken = {*reserved, *map(nodes.find, options.label)}  # even where the labels are not read
    free = [place for place in nodes.named_places() if place not in taken]
    is_adding = options.unknown_nodes == "add"
    if near := _near_miss(unlisted, ids.filter(~is_used) if is_adding else ids):
        fix = "Spell the ids alike in both tables, or if they are other nodes add --set unknown_nodes=add"
        raise _fault(nodes, links, near[0], f", which has '{near[1]}'", fix)
    if is_adding and used > len(ids) / 10:
        return _added(nodes, id_place, unlisted)
    if len(blanks := unlisted.filter(without_missing(unlisted).is_null())):  # all would meet in one node
        fix = "Delete the edges that lack an end, or if it is a node add --set unknown_nodes=add"
        raise _fault(nodes, links, blanks[0].as_py(), "", fix)
    if rivals := [place for place in free if _may_be_ids(nodes.columns[place], named, used)]:
        name = shlex.quote(nodes.names[rivals[0]])
        fix = f"If the ids are in '{nodes.names[rivals[0]]}', add --id {name}, and otherwise --ignore {name}"
    elif used <= len(ids) / 2 or _has_third_end(links, ids, options):
        fix = f"They name {used:,} of the {len(ids):,} ids in '{nodes.names[id_place]}'. "
        fix += "Check --id, --source and --target"
    elif features := [nodes.names[place] for place in free if _is_feature(nodes, place, options)]:
        fix = "Add those nodes, or keep them with blank features by --set unknown_nodes=add"
        if len(features) <= 5 and len(unlisted) > FEW * len(ids):
            fix += f", or judge all nodes by their edges with --ignore {shlex.quote(','.join(features))}"
    elif options.unknown_nodes == "refuse" and not options.is_from_a_run:
        fix = "Add those nodes, or leave out --set unknown_nodes=refuse"
    else:
        return _added(nodes, id_place, unlisted)
    raise _fault(nodes, links, unlisted[0].as_py(), "", fix)


def _added(nodes: Table, id_place: int, unlisted: pa.Array) -> Table:
    counts = f"{nodes.source} lists {len(nodes):,} nodes, and the edges name {len(unlisted):,} more"
    log.info("%s, such as '%s'. Those join the graph, without labels.", counts, unlisted[0])
    with suppress(pa.ArrowException):
        if as_text(typed := unlisted.cast(nodes.columns[id_place].type)).equals(unlisted):
            unlisted = typed
    return nodes.with_more_rows(id_place, unlisted)


def _fault(nodes: Table, links: Links, name: str, note: str, fix: str) -> VecformerError:
    is_unknown, only = ~links.is_known, pa.array([name], pa.large_string())
    is_source, is_target = (places_of(links.edges.columns[end], only) == 0 for end in links.ends)
    if is_unknown.mean() <= FEW:
        fix += ". Or leave those edges out with --set unknown_nodes=drop"
    count = f"Edges with an unknown end: {is_unknown.sum():,} of {len(is_unknown):,}"
    row = int(np.argmax(is_unknown & (is_source | is_target)))
    return links.edges.fault(row, f"'{name}' is not an id in {nodes.source}{note}. {count}. {fix}")


def _near_miss(unlisted: pa.Array, ids: pa.Array) -> tuple[str, str] | None:
    """Spreadsheets drop leading zeros, and write separators of thousands."""
    padding = r"^0+(\d)|[,.'\p{Zs}](\d{3})\b"
    places = pc.index_in(*(pc.replace_substring_regex(as_text(x), padding, r"\1\2") for x in (unlisted, ids)))
    row = pc.index(places.is_valid(), True).as_py()
    return (unlisted[row].as_py(), str(ids[places[row].as_py()])) if row >= 0 else None


def _may_be_ids(column: pa.ChunkedArray, named: pa.Array, used: int) -> bool:
    share = share_of_ids(column, named)
    return share > 0.5 and round(share * len(column)) >= used and len(column.unique()) == len(column)


def _has_third_end(links: Links, ids: pa.Array, options: TableOptions) -> bool:
    """Whether the ends were taken by their place alone, and another column names the nodes as well."""
    if options.source or options.target or options.edge_columns or usual_ends(links.edges):
        return False
    named = {
        place: share * len(column.unique())
        for place, column in enumerate(links.edges.columns)
        if (share := share_of_ids(column, ids))
    }
    fewest = min(named.get(end, 0) for end in links.ends)
    return any(named.get(place, 0) > fewest / 2 for place in {*links.edges.named_places()} - {*links.ends})


def _is_feature(nodes: Table, place: int, options: TableOptions) -> bool:
    if options.is_from_a_run or place in map(nodes.find, options.categorical):
        return True
    with suppress(VecformerError):
        return not isinstance(fit_column(nodes, place, is_category=False, dates=options.dates), str)
    return True
