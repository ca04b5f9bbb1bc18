"""GraphGPS (Rampášek et al., 2022, arXiv:2205.12454): message passing and global attention side by side.

    h = Norm(h + GCN(h)) + Norm(h + Attention(h)),   h = Norm(h + MLP(h))

A layer equals PyG's GPSConv. Of the recipe's choices it takes a GCN, a random-walk encoding (added to the
input, not concatenated), and `full` attention or, for one large graph, a `performer`.
"""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.linear_attention import SoftmaxFeatures, in_heads, normalised, weighted_sums
from vecformer_baselines.parts.walks import STEPS, WALKS, WalkOptions, walk_encoding
from vecformer_cli.plugin import (
    GCN,
    NORMS,
    Batch,
    Dropout,
    HeadOptions,
    Linear,
    StackOptions,
    VecformerError,
    Widths,
    attend,
    graph_sizes,
    sequences_of,
    take,
)

MOST_NODES_IN_FULL = 50_000
RANDOM_FEATURES = 32  # per head


class RecipeOptions(WalkOptions, HeadOptions, StackOptions):
    heads: int = Field(4, ge=1)
    feedforward: float = Field(2, ge=1, le=64)  # as a multiple of the width


class GraphGPSOptions(RecipeOptions):
    attention: Literal["full", "performer"] = "performer"


class GlobalAttention(nn.Module):
    def __init__(self, options: GraphGPSOptions) -> None:
        super().__init__()
        width, self.heads = options.hidden, options.heads
        self.query, self.key, self.value, self.merge = (Linear(width, width) for _ in range(4))
        is_full = options.attention == "full"
        self.phi = None if is_full else SoftmaxFeatures(width // self.heads, RANDOM_FEATURES)

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        q, k, v = self.query(h), self.key(h), self.value(h)
        if self.phi is None:
            return self.merge(attend(q, k, v, self.heads, 0, sequences_of(batch)))
        q, k = self.phi(in_heads(q, self.heads), in_heads(k, self.heads), batch)
        attended = weighted_sums(normalised(q, k, batch), k, in_heads(v, self.heads), batch)
        return self.merge(attended.flatten(1))


class GlobalHalf(nn.Module):
    """All of a layer but its message passing."""

    def __init__(self, attention: type[nn.Module], options: RecipeOptions) -> None:
        super().__init__()
        width, inner = options.hidden, round(options.feedforward * options.hidden)
        self.attention, self.dropout = attention(options), Dropout(options.dropout)
        self.after_attention, self.after_feedforward = (NORMS[options.norm](width) for _ in range(2))
        self.expand, self.contract = Linear(width, inner), Linear(inner, width)

    def forward(self, h: Tensor, local: Tensor, batch: Batch, nodes: Tensor | None) -> Tensor:
        h = local + self.after_attention(take(h, nodes) + self.dropout(take(self.attention(h, batch), nodes)))
        return self.after_feedforward(h + self.dropout(self.contract(self.dropout(self.expand(h).relu()))))


class Recipe(GCN):
    """The layers, for any global attention."""

    attention_class: type[nn.Module]  # built from the options, and called with (h, batch)
    footprint = 4

    def __init__(self, features: Widths, options: RecipeOptions) -> None:
        super().__init__(features, options)
        self.layerwise, self.positions = False, options.positions
        self.position = Linear(STEPS, self.width, bias=False)
        self.halves = nn.ModuleList(GlobalHalf(self.attention_class, options) for _ in range(options.layers))

    def prepare(self, graph: Batch) -> dict[str, Tensor]:
        return {WALKS: walk_encoding(graph, self.positions)}

    def first_layer(self, batch: Batch) -> Tensor:
        return super().first_layer(batch) + self.position(batch.extras[WALKS])

    def layer(self, depth: int, h: Tensor, batch: Batch, nodes: Tensor | None) -> Tensor:
        local = self.dropout(self.convolve(depth, h, batch, nodes))
        local = self.norms[depth](local + take(h, nodes) if self.options.residual else local)
        return self.halves[depth](h, local, batch, nodes)


class GraphGPS(Recipe):
    """A GCN and global attention in each layer."""

    options_class, attention_class = GraphGPSOptions, GlobalAttention
    options: GraphGPSOptions

    def prepare(self, graph: Batch) -> dict[str, Tensor]:
        if self.options.attention == "full" and (nodes := int(graph_sizes(graph).max())) > MOST_NODES_IN_FULL:
            raise VecformerError(
                f"Full attention is quadratic, and a graph of {nodes:,} nodes is past its limit of "
                f"{MOST_NODES_IN_FULL:,}. Train with --set attention=performer."
            )
        return super().prepare(graph)
