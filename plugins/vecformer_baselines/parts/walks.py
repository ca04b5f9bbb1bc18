"""Positional encodings from random walks. Unlike eigenvectors or node2vec, they mean the same on any graph.

returns:   the chance that a walk is back at its start after k steps (Dwivedi et al., 2022). It sees cycles,
           and takes a walk from every node of a graph, so it suits small ones.
retraces:  the k-th root of the chance that a walk goes k steps and comes back the same way, in linear time.
"""

from typing import Literal

import torch
from torch import Tensor

from vecformer_cli.plugin import (
    Batch,
    Options,
    VecformerError,
    degrees_with_self_loops,
    graph_sizes,
    graph_spans,
    neighbour_mean,
)

STEPS = 8
WALKS = "walks"  # its name among a batch's extras
MOST_NODES_FOR_RETURNS = 10_000
_STARTS_AT_ONCE = 64  # per graph


class WalkOptions(Options):
    positions: Literal["retraces", "returns"] = "retraces"


def place_in_graph(batch: Batch) -> Tensor:
    first, _ = graph_spans(batch)
    return torch.arange(len(first), device=first.device) - first


def walk_encoding(graph: Batch, positions: str) -> Tensor:
    """nodes × STEPS."""
    return graph.cached_for_edges(_returns if positions == "returns" else _retraces)


def _returns(graph: Batch) -> Tensor:
    places, largest = place_in_graph(graph), int(graph_sizes(graph).max())
    if largest > MOST_NODES_FOR_RETURNS:
        raise VecformerError(
            f"positions=returns takes quadratic time, and a graph of {largest:,} nodes is past its limit of "
            f"{MOST_NODES_FOR_RETURNS:,}. Train with --set positions=retraces."
        )
    chances = torch.zeros(STEPS, len(places), device=places.device)
    for some in torch.arange(largest, device=places.device).split(_STARTS_AT_ONCE):
        starts = walks = (places[:, None] == some).float()
        for step in range(STEPS):
            walks = neighbour_mean(walks, graph)
            chances[step] += (walks * starts).sum(1)
    return chances.T.contiguous()


def _retraces(graph: Batch) -> Tensor:
    # In float64, as eight steps among hubs fall below what float32 holds.
    degrees = (degrees_with_self_loops(graph, torch.float64)[:, None] - 1).clamp(min=1)
    chances, roots = torch.ones_like(degrees), []
    for step in range(1, STEPS + 1):
        chances = neighbour_mean(chances / degrees, graph)
        roots.append(chances ** (1 / step))
    return torch.cat(roots, 1).float()
