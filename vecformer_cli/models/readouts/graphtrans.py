"""GraphTrans (Wu et al., 2021): a post-norm transformer over each graph's nodes, with no positional encoding.

A graph is read from a learned CLS token. On a node task there is none, and each node is read itself.
It equals `nn.TransformerEncoder` on a padded batch, but rows stay packed outside the attention, and the
last layer computes only the rows that are read.
"""

from collections.abc import Iterator
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from vecformer_cli.core import Batch, Options, Output, Task, VecformerError
from vecformer_cli.models.base import Readout, rows_that_fit
from vecformer_cli.models.graphs import graph_of_node, graph_sizes, sequences_of
from vecformer_cli.ops.dense import Dropout, Linear, take
from vecformer_cli.ops.packed_attention import Sequences, attend

MOST_STORED_WEIGHTS = 2**28  # attention dropout stores each layer's weights three times over: 3 GB of them


class GraphTransOptions(Options):
    attention_layers: int = Field(3, ge=1, le=256)
    heads: int = Field(4, ge=1)
    feedforward: float = Field(2, ge=1, le=64)  # as a multiple of the width
    dropout: float = Field(0.1, ge=0, lt=1)
    attention_dropout: float = Field(0.1, ge=0, lt=1)
    max_nodes: int = Field(50_000, ge=1)


class TransformerLayer(nn.Module):
    def __init__(self, width: int, options: GraphTransOptions) -> None:
        super().__init__()
        self.heads, self.attention_dropout = options.heads, options.attention_dropout
        self.query, self.key, self.value, self.merge = (Linear(width, width) for _ in range(4))
        self.expand = Linear(width, round(options.feedforward * width))
        self.contract = Linear(round(options.feedforward * width), width)
        self.after_attention, self.after_feedforward = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(options.dropout)

    def forward(self, h: Tensor, sequences: Sequences | None, rows: Tensor | None = None) -> Tensor:
        """The new `rows`: any of a single sequence, and otherwise each sequence's first."""
        own, rate = take(h, rows), self.attention_dropout if self.training else 0
        attended = attend(self.query(own), self.key(h), self.value(h), self.heads, rate, sequences)
        own = self.after_attention(own + self.dropout(self.merge(attended)))
        return self.after_feedforward(
            own + self.dropout(self.contract(self.dropout(self.expand(own).relu())))
        )

    def weights(self, h: Tensor, rows: Tensor, visible: Tensor) -> Tensor:
        """rows × heads × keys. `visible` is rows × keys."""
        q, k = (each.float().unflatten(1, (self.heads, -1)) for each in (self.query(h[rows]), self.key(h)))
        scores = torch.einsum("ihd,jhd->ihj", q, k) / q.shape[2] ** 0.5
        return scores.masked_fill(~visible[:, None], -torch.inf).softmax(2)


class GraphTransReadout(Readout):
    """Attention between all the nodes of a graph."""

    options_class = GraphTransOptions
    levels = frozenset({"node", "graph"})
    layerwise = per_node = False
    attends = True

    def __init__(self, width: int, task: Task, options: GraphTransOptions) -> None:
        super().__init__()
        if width % options.heads:
            raise VecformerError(f"hidden ({width}) must be a multiple of heads ({options.heads}).")
        self.options = options
        self.project = Linear(width, width)
        self.cls = nn.Parameter(torch.randn(1, width)) if task.level == "graph" else None
        self.first_norm, self.last_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.layers = nn.ModuleList(TransformerLayer(width, options) for _ in range(options.attention_layers))
        self.classifier = Linear(width, len(task.outputs))

    def prepare(self, graph: Batch) -> dict[str, Tensor]:
        nodes, options = int(graph_sizes(graph).max()), self.options
        if nodes > options.max_nodes:
            raise VecformerError(
                f"graphtrans attends between all pairs of nodes, and a graph of {nodes:,} is past its "
                f"limit of {options.max_nodes:,}. Use --model vecformer, whose cost is linear, "
                "or raise --set max_nodes."
            )
        if options.attention_dropout and options.heads * nodes**2 > MOST_STORED_WEIGHTS:
            raise VecformerError(
                "With attention dropout, graphtrans stores a weight for every pair of nodes, which does "
                f"not fit a graph of {nodes:,}. Add --set attention_dropout=0."
            )
        return {}

    def forward(self, h: Tensor, batch: Batch, rows: Tensor | None) -> Output:
        tokens, sequences, last = self._before_last_layer(h, batch)
        if sequences is None:
            read = last(tokens, None, rows)
        else:
            read = take(last(tokens, sequences, None if self.cls is None else sequences.starts[:-1]), rows)
        hidden = self.last_norm(read)
        return Output(self.classifier(hidden), hidden)

    def attention_weights(self, h: Tensor, batch: Batch, rows: Tensor) -> Tensor:
        tokens, _, last = self._before_last_layer(h, batch)
        rows, graph = rows[: rows_that_fit(last.heads * len(tokens))], graph_of_node(batch)
        return last.weights(tokens, rows, graph[rows, None] == graph)

    def _before_last_layer(self, h: Tensor, batch: Batch) -> tuple[Tensor, Sequences | None, Any]:
        tokens, sequences, _ = self._tokens(h, batch)
        *inner, last = self.layers
        for layer in inner:
            tokens = layer(tokens, sequences)
        return tokens, sequences, last

    def layer_outputs(self, h: Tensor, batch: Batch) -> Iterator[Tensor]:
        tokens, sequences, nodes = self._tokens(h, batch)
        for layer in self.layers:
            tokens = layer(tokens, sequences)
            yield take(tokens, nodes)

    def _tokens(self, h: Tensor, batch: Batch) -> tuple[Tensor, Sequences | None, Tensor | None]:
        """The packed tokens, how they form sequences, and where the nodes are among them."""
        h, sizes = self.project(h), graph_sizes(batch)
        if self.cls is None:
            return self.first_norm(h), sequences_of(batch), None
        nodes = torch.arange(len(h), device=h.device) + graph_of_node(batch) + 1
        tokens = self.cls.to(h.dtype).expand(len(h) + len(sizes), -1).index_copy(0, nodes, h)
        return self.first_norm(tokens), Sequences(sizes + 1), nodes
