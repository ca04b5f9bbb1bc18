"""GAT (Veličković et al., 2018), equal to PyG's GATConv with its heads concatenated. Per head:

    α_ij = softmax_j LeakyReLU(a_source · W h_j + a_target · W h_i),   h_i' = Σ_j α_ij W h_j + b

where j runs over i's neighbours and i itself.
"""

import torch
from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.neighbours import edge_weights, neighbours
from vecformer_cli.models.encoders.options import HeadOptions, StackOptions
from vecformer_cli.models.encoders.stack import Stack
from vecformer_cli.ops.dense import linear, take
from vecformer_cli.ops.edge_softmax import edge_softmax
from vecformer_cli.ops.sparse import aggregate


class GATConvolution(nn.Module):
    def __init__(
        self, width: int, heads: int, *, slope: float = 0.2, self_loops: bool = True, bias: bool = True
    ) -> None:
        super().__init__()
        self.heads, self.slope, self.self_loops = heads, slope, self_loops
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, width)))
        self.source = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.target = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None

    def forward(self, h: Tensor, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        edges = neighbours(batch, nodes, self_loops=self.self_loops)
        # a · W h = (Wᵀ a) · h, so the scores do not wait for W h.
        folded = torch.stack([self.source, self.target])[..., None] * self.weight.unflatten(
            0, (self.heads, -1)
        )
        sources, targets = linear(h, folded.sum(2).flatten(0, 1)).T.contiguous().chunk(2)
        weighted = batch.edge_weight is not None
        log_weights = edge_weights(batch, nodes, self_loops=self.self_loops).log() if weighted else None
        alphas = [
            edge_softmax(edges, log_weights, (source, take(target, nodes)), self.slope)
            for source, target in zip(sources, targets, strict=True)
        ]
        if self.heads == 1:  # W commutes with the sum, and after it there may be fewer rows
            return linear(aggregate(edges, alphas[0], h), self.weight, self.bias)
        values = linear(h, self.weight).chunk(self.heads, 1)
        per_head = [aggregate(edges, alpha, value) for alpha, value in zip(alphas, values, strict=True)]
        return torch.cat(per_head, 1) + (0 if self.bias is None else self.bias.to(values[0].dtype))


class GATOptions(HeadOptions, StackOptions):
    pass


class GAT(Stack):
    """Attention over each node's neighbours."""

    replayable = True
    options_class = GATOptions
    options: GATOptions

    def convolution(self) -> nn.Module:
        return GATConvolution(self.width, self.options.heads)
