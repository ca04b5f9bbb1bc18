"""SGFormer (Wu et al., 2023, arXiv:2306.10759): one layer of global linear attention, beside a GCN.

    Q̃ = Q / ‖Q‖_F,  K̃ = K / ‖K‖_F,  attended = (V + Q̃ (K̃ᵀV) / N) / (1 + Q̃ (K̃ᵀ1) / N)
    output = (1 − α) Z + α GCN(X, A)

The norms are of each graph's whole matrix, as in the paper; PyG's SGFormer takes them per node.
Departure: the GCN is this toolkit's, with its options.
"""

from typing import ClassVar

from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.linear_attention import over_graph, weighted_sums
from vecformer_cli.plugin import (
    GCN,
    Batch,
    Dropout,
    Encoder,
    InputLayer,
    Linear,
    StackOptions,
    Widths,
    graph_spans,
    take,
)


class SGFormerOptions(StackOptions):
    graph_weight: float = Field(0.8, ge=0, le=1)  # α
    ranges: ClassVar = {"graph_weight": (0.3, 0.9)}


def simple_global_attention(q: Tensor, k: Tensor, v: Tensor, batch: Batch) -> Tensor:
    q_squared, k_squared = (over_graph(each.float().square().sum(1, keepdim=True), batch) for each in (q, k))
    scale = (q_squared * k_squared).clamp(min=1e-24).rsqrt() / graph_spans(batch)[1][:, None]
    sums = weighted_sums(q[:, None], k[:, None], v[:, None], batch)[:, 0]
    return (v + scale * sums) / (1 + scale * (q * over_graph(k, batch)).sum(1, keepdim=True))


class SGFormer(Encoder):
    """One global linear attention, mixed with a GCN."""

    options_class = SGFormerOptions
    footprint = 2
    layerwise = False

    def __init__(self, features: Widths, options: SGFormerOptions) -> None:
        super().__init__()
        self.width, self.graph_weight = options.hidden, options.graph_weight
        self.gcn = GCN(features, options)
        self.input = InputLayer(features.node, self.width, options.input_dropout)
        self.query, self.key, self.value = (Linear(self.width, self.width) for _ in range(3))
        self.first_norm, self.last_norm = nn.LayerNorm(self.width), nn.LayerNorm(self.width)
        self.dropout = Dropout(options.dropout)

    @property
    def hops(self) -> int:
        return self.gcn.hops

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        z = self.dropout(self.first_norm(self.input(batch)).relu_())
        attended = simple_global_attention(self.query(z), self.key(z), self.value(z), batch)
        z = self.last_norm(take(attended + z, nodes) / 2).relu()
        return (1 - self.graph_weight) * z + self.graph_weight * self.gcn(batch, nodes)
