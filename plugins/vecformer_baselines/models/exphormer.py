"""Exphormer (Shirzad et al., 2023, arXiv:2303.06147): GraphGPS with attention along three kinds of edges.

They are the graph's own, those of an expander (random Hamiltonian cycles), and those to a global node.
With a learned vector e per kind, a score is (q_i ⊙ e) · k_j / √d, kept within ±5.

Departures: the global node is gathered anew in each layer, as attention from a learned query, and not carried
from one layer to the next. So a layer can be run on a sampled batch. The expander follows the order of the
nodes, so in training its keys are shuffled each step, and the model cannot come to depend on one draw.
"""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.models.graphgps import Recipe, RecipeOptions
from vecformer_baselines.parts.edge_attention import attend_along
from vecformer_baselines.parts.walks import place_in_graph
from vecformer_cli.plugin import Batch, Linear, SparsePattern, graph_of_node, graph_sizes, graph_spans, take

BOUND = 5


class ExphormerOptions(RecipeOptions):
    heads: int = Field(2, ge=1)
    cycles: int = Field(2, ge=1, le=64)  # the expander's degree is twice this


def _fixed_draws(batch: Batch, stream: int) -> Tensor:
    """A number in [0, 1) per node, which depends only on its place in its graph, and so not on the batch."""
    places = place_in_graph(batch)
    draws = np.random.RandomState(stream).random_sample(len(places))
    return torch.from_numpy(draws).to(places.device)[places]


def expander_edges(batch: Batch, cycles: int) -> Tensor:
    """Each cycle visits every node of a graph once, and is walked both ways."""
    first, size = graph_spans(batch)
    following = first + (place_in_graph(batch) + 1) % size
    orders = [(graph_of_node(batch) + _fixed_draws(batch, cycle)).argsort() for cycle in range(cycles)]
    edges = torch.cat([torch.stack([order, order[following]]) for order in orders], 1)
    return torch.cat([edges, edges.flip(0)], 1)


def _patterns(batch: Batch, cycles: int) -> tuple[SparsePattern, SparsePattern]:
    """Each graph's nodes; and each node's keys among a copy of the nodes per kind, then the global nodes."""
    graph, count, graphs = graph_of_node(batch), batch.num_nodes, len(graph_sizes(batch))
    every, expander = torch.arange(count, device=graph.device), expander_edges(batch, cycles)
    rows = torch.cat([batch.edge_index[1], expander[1], every])
    columns = torch.cat([batch.edge_index[0], count + expander[0], 2 * count + graph])
    members, _ = SparsePattern.sort(graph, every, (graphs, count))
    keys, _ = SparsePattern.sort(rows, columns, (count, 2 * count + graphs))
    return members, keys


class ExpanderAttention(nn.Module):
    def __init__(self, options: ExphormerOptions) -> None:
        super().__init__()
        width, self.heads, self.cycles = options.hidden, options.heads, options.cycles
        self.query, self.key, self.value = (Linear(width, width, bias=False) for _ in range(3))
        self.kinds = nn.Parameter(torch.ones(3, width))
        self.global_query = nn.Parameter(torch.zeros(1, width))

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        members, edges = batch.cached_for_edges(_patterns, self.cycles)
        k, v = self.key(h), self.value(h)
        global_queries, order = self.global_query.expand(members.shape[0], -1), None
        gathered = attend_along(members, global_queries, k, v, self.heads, bound=BOUND)
        if self.training:
            draws = torch.rand(len(h), dtype=torch.float64, device=h.device)
            order = (graph_of_node(batch) + draws).argsort()
        keys = [k * self.kinds[0], take(k, order) * self.kinds[1], self.key(gathered) * self.kinds[2]]
        q, values = self.query(h), [v, take(v, order), self.value(gathered)]
        return attend_along(edges, q, torch.cat(keys), torch.cat(values), self.heads, bound=BOUND)


class Exphormer(Recipe):
    """A GCN and attention along the graph, an expander and a global node."""

    options_class, attention_class = ExphormerOptions, ExpanderAttention
