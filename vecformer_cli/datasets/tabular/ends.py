"""Which row of the edges is a header, and which two columns are the ends."""

import logging
import re

import pyarrow as pa

from vecformer_cli.core import VecformerError, plain, some_of
from vecformer_cli.datasets.tabular.links import places_of, share_of_ids
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.datasets.tabular.spellings import as_whole_numbers
from vecformer_cli.tables import Table

log = logging.getLogger(__name__)

SOURCES, TARGETS = ("source", "src", "from"), ("target", "dst", "to")
_NEO4J = (r"_start|.*:START_ID(\(.*\))?", r"_end|.*:END_ID(\(.*\))?")


def usual_ends(edges: Table) -> list[int] | None:
    """Those whose names say what they are."""
    marked = [
        next((place for place, name in enumerate(edges.names) if re.fullmatch(pattern, name, re.I)), None)
        for pattern in _NEO4J
    ]
    source, target = marked if None not in marked else (edges.find(*SOURCES), edges.find(*TARGETS))
    return None if source is None or target is None else [source, target]


def with_every_edge(edges: Table, ids: pa.Array | None, options: TableOptions) -> Table:
    """Where the file has no header, its first row is an edge too."""
    if options.edge_header is not None:
        return edges if options.edge_header else edges.without_header()
    names = edges.names[:2]
    is_usual = {plain(name) for name in names} <= {*SOURCES, *TARGETS}
    if not edges.may_lack_header or 0 not in edges.named_places() or is_usual:
        return edges
    if ids is None:
        chunks = [chunk for place in range(len(names)) for chunk in edges.text(place).chunks]
        known = pa.chunked_array(chunks, pa.large_string()).unique()
    first_row = pa.chunked_array([names], pa.large_string())
    are_nodes = (places_of(first_row, known if ids is None else ids) >= 0).any()
    if are_nodes or all(name.isdecimal() for name in as_whole_numbers(first_row).to_pylist()):
        return edges.without_header()
    is_named = {*names} & {options.source, options.target, *options.edge_columns} or usual_ends(edges)
    if ids is None and not is_named:
        fix = "If that is an edge, add --set edge_header=false."
        log.warning("Taking %s as the header of %s. %s", ", ".join(names), edges.source, fix)
    return edges


def end_columns(edges: Table, ids: pa.Array | None, options: TableOptions) -> list[int]:
    """Those that are given, or that training took, or with the usual names, or else the first two."""
    trained = options.edge_columns[:2] or (None, None)
    given = [
        None if name is None or (name == old and edges.find(name) is None) else edges.place(name)
        for name, old in zip((options.source, options.target), trained, strict=True)
    ]
    found = [edges.find(name) if name and edges.names.count(name) < 2 else None for name in trained]
    ends = [old if own is None and old not in given else own for own, old in zip(given, found, strict=True)]
    if given == [None, None] and None in ends and (usual := usual_ends(edges)):
        ends = [*usual]
    weight = edges.find(options.weight) if options.weight else None
    free = [place for place in edges.named_places() if place not in (weight, *ends)]
    is_shared = ends[0] == ends[1] is not None or (weight is not None and weight in ends)
    if is_shared or len(free) < ends.count(None):
        need = "two columns, one for each end of an edge" + ", beside its weights" * (weight is not None)
        raise VecformerError(f"{edges.source} needs {need}. It has: {some_of(edges.names)}.")
    if options.edge_columns and None in ends:
        free = _in_place_of_trained(edges, ids, options, free, ends.count(None))
    return [free.pop(0) if place is None else place for place in ends]


def _in_place_of_trained(
    edges: Table, ids: pa.Array | None, options: TableOptions, free: list[int], wanted: int
) -> list[int]:
    """The columns of a later table that can stand for ends of other names, if no others can."""
    is_headerless = all(map(str.isdecimal, edges.names))
    others = {plain(name) for name in options.edge_columns[2:]}
    fitting = [place for place in free if plain(edges.names[place]) not in others]
    if len(fitting) > wanted and ids is not None:
        fitting = [place for place in fitting if share_of_ids(edges.columns[place], ids) > 0.5]
    lacks_direction = options.directed and wanted == 2 and options.source is not None
    if lacks_direction or not (is_headerless or len(fitting) == wanted):
        source, target = options.edge_columns[:2]
        raise VecformerError(
            f"The run's edges went from '{source}' to '{target}', and {edges.source} has the columns "
            f"{some_of(edges.names)}. Name the ends with --source and --target."
        )
    return free if is_headerless else fitting


def require_one_kind_of_id(edges: Table, ends: list[int]) -> None:
    """Neo4j numbers each of its ID spaces on its own."""
    spaces = [re.search(r"_ID\((.*)\)$", edges.names[place]) for place in ends]
    source, target = (edges.columns[place] for place in ends)
    if spaces[0] and spaces[1] and spaces[0][1] != spaces[1][1] and share_of_ids(source, target.unique()):
        raise VecformerError(
            f"In {edges.source}, some ids of {spaces[0][1]} are also those of {spaces[1][1]}, and would be "
            "taken for the same nodes. Put a prefix before the ids of one kind."
        )
