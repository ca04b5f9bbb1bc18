"""The layer stack that every message-passing encoder shares.

h = Linear(x);  then per layer:  h = ReLU(Norm(Convolution(Dropout(h)) + h))
"""

from abc import abstractmethod
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from vecformer_cli.core import Batch, Options
from vecformer_cli.models.base import Encoder
from vecformer_cli.models.features import project_features
from vecformer_cli.ops.dense import Dropout
from vecformer_cli.ops.sparse import SparsePattern

NORMS = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d, "none": nn.Identity}


class StackOptions(Options):
    hidden: int = Field(128, ge=1, le=16_384)
    layers: int = Field(2, ge=1, le=256)
    dropout: float = Field(0.5, ge=0, lt=1)
    norm: Literal["layer", "batch", "none"] = "layer"
    residual: bool = True


class Stack(Encoder):
    options_class: ClassVar[type[StackOptions]] = StackOptions

    def __init__(self, features: int, options: StackOptions) -> None:
        super().__init__()
        self.options, self.width = options, options.hidden
        self.input = nn.Linear(features, self.width)
        self.dropout = Dropout(options.dropout)
        self.convolutions = nn.ModuleList(self.convolution() for _ in range(options.layers))
        self.norms = nn.ModuleList(NORMS[options.norm](self.width) for _ in range(options.layers))

    @abstractmethod
    def convolution(self) -> nn.Module:
        """One layer, called as `layer(h, batch, nodes)`: from every node's vector to those of `nodes`."""

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        # The last layer computes only the nodes that are read. That takes a sorted subgraph, which pays
        # for the batch's own rows, where it is reused. BatchNorm's statistics need every node.
        narrow = nodes is batch.rows and self.options.norm != "batch"
        h = project_features(batch, self.input.weight, self.input.bias)
        for depth in range(self.options.layers - 1):
            h = self.layer(depth, h, batch, None)
        return self.layer(-1, h, batch, nodes) if narrow else take(self.layer(-1, h, batch, None), nodes)

    def layer(self, depth: int, h: Tensor, batch: Batch, nodes: Tensor | None) -> Tensor:
        h = self.dropout(h)
        out = self.convolutions[depth](h, batch, nodes)
        if self.options.residual:
            out = out + take(h, nodes)
        return self.norms[depth](out).relu()


def take(h: Tensor, nodes: Tensor | None) -> Tensor:
    return h if nodes is None else h.index_select(0, nodes)


def neighbours(batch: Batch, nodes: Tensor | None, *, self_loops: bool) -> SparsePattern:
    """Row i lists the sources of the edges into `nodes[i]`; with `self_loops`, the node itself just once."""
    return batch.cached(_neighbours, nodes, self_loops)


def _neighbours(batch: Batch, nodes: Tensor | None, self_loops: bool) -> SparsePattern:
    if nodes is not None:
        return neighbours(batch, None, self_loops=self_loops).select(nodes)
    edges = batch.edge_index
    if self_loops:
        loops = torch.arange(batch.num_nodes, device=edges.device).expand(2, -1)
        edges = torch.cat([edges[:, edges[0] != edges[1]], loops], 1)
    return SparsePattern.sort(edges[1], edges[0], (batch.num_nodes, batch.num_nodes))[0]
