"""GOAT (Kong et al., 2023, ICML): attention to all nodes through their k-means centroids.

    global:  softmax(q · K(centroids) / √d + log cluster sizes) V(centroids)
    local:   attention over the node and nodes 1 to `hops` steps away, with a learned bias per distance,
             less the log of how many lie at that distance

Departures: a random-walk encoding stands in for node2vec, whose table belongs to one graph. The paper samples
the local nodes. Here they are every neighbour, and at each further distance the mean of where a walk from
that neighbour would end, so nothing is random. The clusters are those of training, also on a new graph.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.centroids import Centroids
from vecformer_baselines.parts.edge_attention import attend_along
from vecformer_baselines.parts.linear_attention import in_heads
from vecformer_baselines.parts.walks import STEPS, WALKS, WalkOptions, walk_encoding
from vecformer_cli.plugin import (
    Batch,
    BatchNorm,
    Dropout,
    Encoder,
    HeadOptions,
    InputLayer,
    Linear,
    SparsePattern,
    Widths,
    neighbour_mean,
    neighbours,
    take,
)


class GOATOptions(WalkOptions, HeadOptions):
    dropout: float = Field(0.3, ge=0, lt=1)
    hops: int = Field(2, ge=1, le=16)
    centroids: int = Field(256, ge=1, le=65_536)
    ranges: ClassVar = {"hops": (1, 3)}


def _surroundings(batch: Batch, hops: int) -> tuple[SparsePattern, Tensor, Tensor]:
    """Each node's keys among a copy of the nodes per distance, their distances, and the log of how many
    share each one's distance."""
    links, count = neighbours(batch, None, self_loops=False), batch.num_nodes
    every = torch.arange(count, device=links.columns.device)
    keys = torch.cat([every, *(links.columns + distance * count for distance in range(1, hops + 1))])
    rows = torch.cat([every, links.rows.repeat(hops)])
    pattern, _ = SparsePattern.sort(rows, keys, (count, (hops + 1) * count))
    distances = pattern.columns // count
    return pattern, distances, torch.where(distances > 0, links.counts[pattern.rows], 1).log()


class CentroidAttention(nn.Module):
    def __init__(self, options: GOATOptions) -> None:
        super().__init__()
        width, self.heads, self.narrow = options.hidden, options.heads, -(-options.hidden // 2)
        self.project = Linear(width, self.narrow)
        self.standardise = BatchNorm(self.narrow + STEPS, affine=False)
        self.centroids = Centroids(options.centroids, self.narrow + STEPS)
        self.query, self.key = (Linear(self.narrow + STEPS, width) for _ in range(2))
        self.value = Linear(self.narrow, width)

    def forward(self, h: Tensor, walks: Tensor, nodes: Tensor | None) -> Tensor:
        points = self.standardise(torch.cat([self.project(h), walks], 1))
        if self.training:
            self.centroids.follow(points)
        return self.attend(take(points, nodes), self.centroids.means, self.centroids.shares)

    def attend(self, points: Tensor, means: Tensor, sizes: Tensor) -> Tensor:
        projected = self.query(points), self.key(means), self.value(means[:, : self.narrow])
        q, k, v = (in_heads(each, self.heads).transpose(0, 1)[None] for each in projected)
        bias = sizes.clamp(min=1e-12).log()[None].to(q.dtype)
        return F.scaled_dot_product_attention(q, k, v, bias)[0].transpose(0, 1).flatten(1)


class GOAT(Encoder):
    """Attention to k-means centroids of all nodes, and to the nodes nearby."""

    options_class = GOATOptions
    footprint = 3
    levels = frozenset({"node"})  # the centroids stand for the nodes of one graph

    def __init__(self, features: Widths, options: GOATOptions) -> None:
        super().__init__()
        self.options, self.width = options, (width := options.hidden)

        def activation() -> list[nn.Module]:
            return [nn.LayerNorm(width), nn.ReLU(), Dropout(options.dropout)]

        self.input = InputLayer(features.node, width, options.input_dropout)
        self.embed = nn.Sequential(*activation(), Linear(width, width))
        self.query, self.key, self.value, self.skip = (Linear(width, width) for _ in range(4))
        self.distance_bias = nn.Parameter(torch.zeros(options.heads, options.hops + 1))
        self.global_attention = CentroidAttention(options)
        self.feedforward = nn.Sequential(
            Linear(2 * width, width), *activation(), Linear(width, width), *activation()[:2]
        )

    @property
    def hops(self) -> int:
        return self.options.hops

    def prepare(self, graph: Batch) -> dict[str, Tensor]:
        return {WALKS: walk_encoding(graph, self.options.positions)}

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        h = self.embed(self.input(batch))
        local = take(self.attend_locally(h, batch), nodes) + self.skip(take(h, nodes))
        return self.feedforward(torch.cat([local, self.global_attention(h, batch.extras[WALKS], nodes)], 1))

    def attend_locally(self, h: Tensor, batch: Batch) -> Tensor:
        edges, distances, log_crowds = batch.cached_for_edges(_surroundings, self.hops)
        by_distance = [torch.cat([self.key(h), self.value(h)], 1)] * 2
        for _ in range(self.hops - 1):
            by_distance.append(neighbour_mean(by_distance[-1], batch))
        k, v = torch.cat(by_distance).chunk(2, 1)
        bias = self.distance_bias.index_select(1, distances) - log_crowds
        return attend_along(edges, self.query(h), k, v, self.options.heads, bias=bias)
