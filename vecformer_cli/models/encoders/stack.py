"""The layer stack that every message-passing encoder shares.

    h = Linear(x);  then per layer:  h = ReLU(Norm(Convolution(Dropout(h)) + h))

Where edges have features e, what node j sends to node i is ReLU(h_j + W e_ji) in place of h_j.
Where they have weights, each convolution counts an edge as that many edges.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor, nn

from vecformer_cli.core import Batch, Widths
from vecformer_cli.models.base import Encoder
from vecformer_cli.models.encoders.blocks import block_of, with_message_nodes
from vecformer_cli.models.encoders.norms import NORMS
from vecformer_cli.models.encoders.options import StackOptions
from vecformer_cli.models.encoders.virtual_node import VirtualNode
from vecformer_cli.models.features import InputLayer
from vecformer_cli.ops.dense import Dropout, Linear, take


class Stack(Encoder):
    options_class: ClassVar[type[StackOptions]] = StackOptions
    reads_edges: ClassVar[bool] = True

    def __init__(self, features: Widths, options: StackOptions) -> None:
        super().__init__()
        self.options, self.width = options, options.hidden
        self.layerwise = not options.virtual_node
        self.input = InputLayer(features.node, self.width, options.input_dropout)
        self.dropout = Dropout(options.dropout)
        self.convolutions = nn.ModuleList(self.convolution() for _ in range(options.layers))
        self.norms = nn.ModuleList(NORMS[options.norm](self.width) for _ in range(options.layers))
        with_self_weight = options.layers if options.self_weight and self.reads_edges else 0
        self.self_weights = nn.ModuleList(
            Linear(self.width, self.width, bias=False) for _ in range(with_self_weight)
        )
        with_edge_features = options.layers if features.edge and self.reads_edges else 0
        self.edge_inputs = nn.ModuleList(Linear(features.edge, self.width) for _ in range(with_edge_features))
        self.virtual_node = (
            VirtualNode(self.width, options.layers, options.dropout) if options.virtual_node else None
        )

    @property
    def hops(self) -> int:
        return self.options.layers

    @abstractmethod
    def convolution(self) -> nn.Module:
        """One layer, called as `layer(h, batch, nodes)`: from every node's vector to those of `nodes`."""

    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        if batch.encoded is not None:
            return take(batch.encoded, nodes)
        if batch.reach and nodes is batch.rows and not self.virtual_node:
            h = self.first_layer(batch)
            for depth in range(self.options.layers):
                block = block_of(batch, self.options.layers - 1 - depth)
                h = self.layer(depth, h, block, block.rows)
            return h
        # The last layer computes only the nodes that are read. That takes a sorted subgraph, which pays
        # for the batch's own rows, where it is reused. BatchNorm's statistics need every node.
        narrow = nodes is batch.rows and self.options.norm != "batch"
        (h,) = deque(self.layer_outputs(batch, nodes if narrow else None), maxlen=1)
        return h if narrow else take(h, nodes)

    def layer_outputs(self, batch: Batch, last_nodes: Tensor | None = None) -> Iterator[Tensor]:
        h, state = self.first_layer(batch), None
        yield h
        for depth in range(self.options.layers):
            if self.virtual_node:
                h, state = self.virtual_node(depth, h, batch, state)
            h = self.layer(depth, h, batch, last_nodes if depth == self.options.layers - 1 else None)
            yield h

    def first_layer(self, batch: Batch) -> Tensor:
        return self.input(batch)

    def layer(self, depth: int, h: Tensor, batch: Batch, nodes: Tensor | None) -> Tensor:
        out = self.convolve(depth, dropped := self.dropout(h), batch, nodes)
        if self.options.residual:
            out = out + take(dropped if self.options.residual_dropout else h, nodes)
        return self.norms[depth](out).relu_()

    def convolve(self, depth: int, h: Tensor, batch: Batch, nodes: Tensor | None) -> Tensor:
        out = self._from_neighbours(depth, h, batch, nodes)
        return out + self.self_weights[depth](take(h, nodes)) if self.self_weights else out

    def _from_neighbours(self, depth: int, h: Tensor, batch: Batch, nodes: Tensor | None) -> Tensor:
        if not self.edge_inputs:
            return self.convolutions[depth](h, batch, nodes)
        messages = (take(h, batch.edge_index[0]) + self.edge_inputs[depth](batch.edge_attr)).relu()
        expanded = batch.cached(with_message_nodes)
        return self.convolutions[depth](
            torch.cat([h, messages]), expanded, expanded.rows if nodes is None else nodes
        )
