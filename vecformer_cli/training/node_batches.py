"""Batch sources for a graph that is too large to train on whole."""

import logging
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.datasets.base import Subset
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.models.base import EncoderReadout, Model
from vecformer_cli.models.encoders.stack import Stack
from vecformer_cli.training import team
from vecformer_cli.training.batches import BatchSource, NodeBatchOptions
from vecformer_cli.training.layerwise import Layerwise
from vecformer_cli.training.subgraphs import Subgraphs

log = logging.getLogger(__name__)


class _InParts(BatchSource):
    """Predicts layer by layer where the model can, and so exactly as on the whole graph."""

    options_class = NodeBatchOptions
    default_size: int
    keeps_graph_on_cpu = True

    def __init__(self, model: Model, device: torch.device, options: Any) -> None:
        super().__init__(model, device, options)
        self.size = options.batch_size or self.default_size
        self._subgraphs: dict[int, Subgraphs] = {}
        encoder = model.encoder if isinstance(model, EncoderReadout) else None
        self._layerwise = Layerwise(encoder) if isinstance(encoder, Stack) and model.layerwise else None
        self._has_warned = False

    def subgraphs(self, graph: Graph) -> Subgraphs:
        if id(graph) not in self._subgraphs:
            self._subgraphs[id(graph)] = Subgraphs(self.prepared(graph), self.device)
        return self._subgraphs[id(graph)]

    def batches(self, subset: Subset, *, training: bool) -> Iterator[Batch]:
        self.prepared(subset.graph)  # which may settle the model's hops
        if training:
            parts = self.training_parts(subset)
        elif self._layerwise:
            parts = self._layerwise.parts(self.subgraphs(subset.graph), subset.rows)
        else:
            parts = self._repeatable_parts(subset)
        for batch, rows in parts:
            yield replace(batch, **self.per_row(subset.graph, rows))

    def _repeatable_parts(self, subset: Subset) -> Iterator[tuple[Batch, Tensor]]:
        if not (self._has_warned or (self.model.layerwise and self.model.hops == 0)):
            self._has_warned = True
            log.warning(
                "This model cannot be run layer by layer, so it predicts on batches like those that it "
                "trains on. A node's prediction then depends on its batch."
            )
        for number, rows in enumerate(self.ordered_rows(subset)):
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(number)
                batch = self.to_predict(subset.graph, rows)
            yield batch, rows

    @abstractmethod
    def training_parts(self, subset: Subset) -> Iterator[tuple[Batch, Tensor]]:
        """Each batch, with the rows of the graph that it predicts."""

    @abstractmethod
    def ordered_rows(self, subset: Subset) -> Sequence[Tensor]: ...

    @abstractmethod
    def to_predict(self, graph: Graph, rows: Tensor) -> Batch: ...


class Sampled(_InParts):
    """`batch_size` nodes, with a sample of their neighbours for each layer (Hamilton et al., 2017)."""

    default_size = 1024

    def __str__(self) -> str:
        return f"{self.size:,} nodes a step with {','.join(map(str, self.fanouts))} sampled neighbours"

    @property
    def fanouts(self) -> list[int]:
        """The last one serves all further layers."""
        given = list(self.options.fanouts)
        layers = len(given) if self.model.hops is None else self.model.hops
        return (given + given[-1:] * layers)[:layers] or [0]

    def training_parts(self, subset: Subset) -> Iterator[tuple[Batch, Tensor]]:
        for rows in self.shares(subset.rows, self.size, training=True):
            yield self.to_predict(subset.graph, rows), rows

    def ordered_rows(self, subset: Subset) -> Sequence[Tensor]:
        return self.shares(subset.rows, self.size, training=False)

    def to_predict(self, graph: Graph, rows: Tensor) -> Batch:
        return self.subgraphs(graph).around(rows.numpy(), self.fanouts)

    def unlabelled_batches(self, subset: Subset) -> Iterator[Batch]:
        """Pairs of neighbours from anywhere in the graph: as many nodes as the subset has, or half of all."""
        nodes = len(subset.graph.x)
        anchors = torch.randperm(nodes)[: -(-max(len(subset.rows), nodes // 2) // 2)]
        for some in self.shares(anchors, -(-self.size // 2), training=True):
            yield self.subgraphs(subset.graph).linked(some.numpy(), self.fanouts)


class Partitions(_InParts):
    """The nodes shuffled into parts of `batch_size`, each with the edges inside it, as SGFormer trains."""

    default_size = 100_000

    def __str__(self) -> str:
        return f"random partitions of {self.size:,} nodes"

    def _others(self, graph: Graph, rows: Tensor) -> Tensor:
        others = torch.ones(len(graph.x), dtype=torch.bool).index_fill_(0, rows, False).nonzero()[:, 0]
        return others[torch.randperm(len(others))]

    def _rows_per_part(self, subset: Subset) -> int:
        return -(-len(subset.rows) // -(-len(subset.graph.x) // self.size))

    def training_parts(self, subset: Subset) -> Iterator[tuple[Batch, Tensor]]:
        # The rows are dealt out evenly, so that no part is without labels.
        others, (rank, processes) = self._others(subset.graph, subset.rows), team.place()
        shares = self.shares(subset.rows, self._rows_per_part(subset), training=True)
        rests = others.tensor_split(len(shares) * processes)[rank::processes]
        for rows, rest in zip(shares, rests, strict=True):
            nodes = np.concatenate([rows, rest[: max(self.size - len(rows), 0) + 1]])
            yield self.subgraphs(subset.graph).among(nodes, len(rows)), rows

    def ordered_rows(self, subset: Subset) -> Sequence[Tensor]:
        return self.shares(subset.rows, self._rows_per_part(subset), training=False)

    def to_predict(self, graph: Graph, rows: Tensor) -> Batch:
        nodes = np.concatenate([rows, self._others(graph, rows)[: max(self.size - len(rows), 0)]])
        return self.subgraphs(graph).among(nodes, len(rows))
