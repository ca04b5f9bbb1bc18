"""Which rows of a graph a run has met before. This is the one place that decides it.

Shared ids are the same nodes if their columns or their edges largely agree. Where there are no ids, or they
were merely reused, rows are recognised by their content. A row's number serves as its id if it has no other.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vecformer_cli.datasets.base import Dataset
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.tabular.links import id_keys
from vecformer_cli.ops.spill import BLOCK_ROWS

OWN, AROUND = 8, 4  # numbers that sum up a row's own columns, and its surroundings
# The agreement, from 0 for chance to 1, that makes two rows the same.
LARGELY = 0.5
CLOSE = 0.25  # two values agree within this share of the mean distance between unrelated ones
CLEARLY_NEAREST = 0.1  # a row is recognised if another is this much nearer than the second nearest
MOST_RECOGNISED = 0.6  # chance pairs at most 1/e of the rows one to one
EDGE_BLOCK = 1 << 22


class Identity(NamedTuple):
    """What is kept of each row, to know it again."""

    names: Tensor  # a hash of its id
    sketch: Tensor | None = None  # rows × (OWN + AROUND), near for near rows; none if the name says all
    neighbour: Tensor | None = None  # one of each node's, or -1
    is_labelled: Tensor | None = None
    is_seen: Tensor | None = None  # whether training saw its features


class Match(NamedTuple):
    rows: Tensor  # for each new row, the earlier one that it is, or -1
    assumed: str  # why, as a sentence


def identify(encoded: Graph, dataset: Dataset) -> Identity:
    """From the dataset's whole graph, as the run encodes it."""
    if "key" in encoded:
        return Identity(encoded.key[:, 1].contiguous())
    names = torch.arange(len(encoded.y))
    if dataset.ids is not None:
        texts = id_keys(dataset.ids).to_numpy(zero_copy_only=False)
        names = torch.from_numpy(pd.util.hash_array(texts, categorize=False).view(np.int64))
    if dataset.task.level == "node" and len(encoded.y) != len(encoded.x):
        return Identity(names)
    own = _summed_columns(encoded)
    sketch = torch.cat([own, _surroundings(own, encoded.edge_index)], 1)
    if dataset.task.level == "graph":
        sums = sketch.new_zeros(len(names), OWN + AROUND).index_add_(0, encoded.batch, sketch)
        return Identity(names, sums.float())
    return Identity(names, sketch.float(), _one_neighbour(encoded.edge_index, len(own)))


@lru_cache(16)
def _drawn(*shape: int) -> Tensor:
    return torch.from_numpy(np.random.RandomState(shape).uniform(-1, 1, shape))


def _summed_columns(graph: Graph) -> Tensor:
    """Each column goes into one sum only, so that a column which changes leaves the others as they are."""
    columns = graph.x.shape[1]
    blocks = graph.get("columns") or [("features", columns)]
    groups = [at + torch.arange(width) * name.endswith("features") for at, (name, width) in enumerate(blocks)]
    weights = torch.zeros(columns, OWN, dtype=torch.float64)
    weights[torch.arange(columns), torch.cat(groups) % OWN] = 1 + _drawn(columns) / 2
    if graph.x.is_sparse_csr:
        return graph.x.double() @ weights
    return torch.cat([block.double() @ weights for block in graph.x.split(BLOCK_ROWS)])


def _surroundings(own: Tensor, edge_index: Tensor) -> Tensor:
    """Two rounds of an untrained GNN, which gives the same numbers however the nodes are ordered."""
    degree = edge_index[1].bincount(minlength=len(own))[:, None].double()
    h = (torch.cat([own, degree.log1p()], 1) @ _drawn(OWN + 1, AROUND) + 1).sin()
    for weights in _drawn(2, 2 * AROUND, AROUND):
        heard = torch.zeros_like(h)
        for source, target in edge_index.split(EDGE_BLOCK, 1):
            heard.index_add_(0, target, h[source])
        h = (torch.cat([h, heard / degree.clamp(min=1)], 1) @ weights + 1).sin()
    return h


def _one_neighbour(edge_index: Tensor, nodes: int) -> Tensor:
    order = torch.from_numpy(np.random.RandomState(0).permutation(nodes))
    place, last = order.argsort(), torch.full((nodes,), -1)
    for source, target in edge_index.split(EDGE_BLOCK, 1):
        last.scatter_reduce_(0, target, place[source], "amax")
    return torch.where(last < 0, -1, order[last])


def match(earlier: Identity, now: Identity, edge_index: Tensor, first: Tensor) -> Match:
    """`edge_index` is the new graph's. Of earlier rows that are alike, those in `first` are taken."""
    rows = _by_name(earlier.names, now.names, first)
    shared = _count(rows)
    if earlier.sketch is None or now.sketch is None:
        return Match(rows, f"Taking the {shared:,} rows whose ids the run knows to be the same ones.")
    if earlier.neighbour is None:
        rows = _by_content(earlier.sketch, now.sketch, first)
        return Match(rows, f"Taking {_count(rows):,} of these graphs to be the run's own, by their content.")
    if shared:
        agree = {
            "columns": _columns_agreement(earlier.sketch, now.sketch, rows) > LARGELY,
            "edges": _edges_agreement(earlier.neighbour, edge_index, rows) > LARGELY,
        }
        if reasons := " and ".join(what for what, holds in agree.items() if holds):
            same = f"the {shared:,} nodes whose ids the run knows to be the same nodes"
            return Match(rows, f"Taking {same}, as their {reasons} largely agree.")
    rows = max(_recognised(earlier, now, edge_index, first), key=_count, default=torch.full_like(rows, -1))
    if count := _count(rows):
        same = f"{count:,} nodes to be the same nodes as the run's, under other ids or in another order"
        return Match(rows, f"Taking {same}, by their content.")
    reused = f": {shared:,} ids were merely reused, as their columns and edges differ from the run's"
    return Match(rows, f"Taking all these nodes to be new{reused * bool(shared)}.")


def _count(rows: Tensor) -> int:
    return int((rows >= 0).sum())


def _with_priority(count: int, first: Tensor) -> np.ndarray:
    return pd.unique(np.concatenate([first.numpy(), np.arange(count)]))


def _by_name(earlier: Tensor, now: Tensor, first: Tensor) -> Tensor:
    if torch.equal(earlier, now):
        return torch.arange(len(now))
    order = _with_priority(len(earlier), first)
    names, places = np.unique(earlier.numpy()[order], return_index=True)
    return torch.from_numpy(np.append(order[places], -1)[pd.Index(names).get_indexer(now.numpy())])


def _beyond_chance(share: Tensor, by_chance: Tensor) -> Tensor:
    """Cohen's kappa."""
    return (share - by_chance) / (1 - by_chance)


def _columns_agreement(earlier: Tensor, now: Tensor, rows: Tensor) -> float:
    earlier, now = earlier[:, :OWN], now[:, :OWN]
    random = np.random.default_rng(0)
    some = random.choice(np.flatnonzero(rows >= 0), 2000)
    unrelated = (earlier[random.integers(len(earlier), size=len(some))] - now[some]).abs()
    tolerance = CLOSE * unrelated.mean(0)
    related = (earlier[rows[some]] - now[some]).abs()
    shares = ((gaps <= tolerance).double().mean(0) for gaps in (related, unrelated))
    return float(_beyond_chance(*shares).nanmean())


def _edges_agreement(neighbour: Tensor, edge_index: Tensor, rows: Tensor) -> float:
    """How many of the earlier edges that were kept are here, of those whose two ends are."""
    nodes, now = (rows >= 0).nonzero()[:, 0], torch.full((len(neighbour) + 1,), -1)
    now[rows[nodes]] = nodes
    partners = now[neighbour[rows[nodes]]]
    nodes, partners = nodes[partners >= 0], partners[partners >= 0]

    def share(partners: Tensor) -> Tensor:
        wanted = torch.full((len(rows),), -1).index_copy_(0, nodes, partners)
        found = sum((wanted[target] == source).sum() for source, target in edge_index.split(EDGE_BLOCK, 1))
        return found / torch.tensor(len(nodes))

    shuffled = partners[np.random.default_rng(0).permutation(len(nodes))]
    return float(_beyond_chance(share(partners), share(shuffled)))


def _recognised(earlier: Identity, now: Identity, edge_index: Tensor, first: Tensor) -> Iterator[Tensor]:
    """The pairings by content that are no accident: with the surroundings, and by the columns alone."""
    assert earlier.sketch is not None and now.sketch is not None and earlier.neighbour is not None
    for width in (OWN + AROUND, OWN):
        rows = _by_content(earlier.sketch[:, :width], now.sketch[:, :width], first)
        if not _count(rows):
            continue
        groups = np.unique(_row_keys(earlier.sketch[:, :width]), return_inverse=True, return_counts=True)
        is_single = torch.from_numpy(groups[2][groups[1]] == 1)
        certain = torch.where(is_single[rows], one_to_one(rows), -1)
        is_most = _count(certain) > MOST_RECOGNISED * min(len(rows), len(is_single))
        if is_most or _edges_agreement(earlier.neighbour, edge_index, certain) > LARGELY:
            yield rows
            if is_most and (rows >= 0).all():
                return


def _row_keys(sketch: Tensor) -> np.ndarray:
    """A hash of each row, as NumPy sorts whole rows very slowly."""
    factors = pd.util.hash_array(np.arange(1, sketch.shape[1] + 1)) | np.uint64(1)
    return (sketch + 0).numpy().view(np.uint32).astype(np.uint64) @ factors


def _by_content(earlier: Tensor, now: Tensor, first: Tensor) -> Tensor:
    from scipy.spatial import KDTree  # slow to import

    order = _with_priority(len(earlier), first)
    places = np.unique(_row_keys(earlier)[order], return_index=True)[1]
    points = earlier.numpy()[order[places]]
    # Whitened, as the sums rise and fall together, and rows differ in what is left.
    variances, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    axes /= np.sqrt(variances.clip(min=0)) + 1e-3 * abs(points).max() + 1e-30
    # With `eps` the search need not prove that it has found the very nearest, which is slow for a stranger.
    distances, nearest = KDTree(points @ axes).query(now.numpy() @ axes, 2, eps=2, distance_upper_bound=1)
    is_clear = distances[:, 0] <= np.maximum(CLEARLY_NEAREST * np.minimum(distances[:, 1], 1), 1e-4)
    return torch.from_numpy(np.where(is_clear, order[places.take(nearest[:, 0], mode="clip")], -1))


def one_to_one(rows: Tensor) -> Tensor:
    """Without the new rows that share their earlier one."""
    return torch.where((rows + 1).bincount()[rows + 1] == 1, rows, -1)
