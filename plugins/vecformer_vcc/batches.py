"""Batches of perturbations: one copy of the gene graph for each."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from vecformer_cli.plugin import Batch, BatchSource, Graph, Model, Options, Prior, Subset
from vecformer_vcc.features import under_perturbations
from vecformer_vcc.history import target_first

NODES_PER_STEP, MOST_PER_STEP = 20_000, 8  # they set the default batch size


class PerturbationOptions(Options):
    batch_size: int | None = Field(None, ge=1)
    prior: bool = True  # models learn a correction to the rule target-then-evidence
    prior_gain: float = Field(0.03, gt=0)


class PerturbationBatches(BatchSource):
    """The rows of a subset are perturbations, and those of a batch are all its nodes."""

    options_class = PerturbationOptions

    def __init__(self, model: Model, device: torch.device, options: Any) -> None:
        super().__init__(model, device, options)
        self._copies: dict[tuple[int, int], tuple[Batch, Tensor | None]] = {}

    def batches(self, subset: Subset, *, training: bool) -> Iterator[Batch]:
        graph, rows = subset
        size = self.options.batch_size or min(max(NODES_PER_STEP // len(graph.x), 1), MOST_PER_STEP)
        for some in self.shares(rows, size, training=training):
            copies, factors = self._copies_of(graph, len(some))
            is_target = graph.is_target[some]
            x = under_perturbations(copies.x, is_target.to(self.device), factors).flatten(0, 1)
            batch = replace(copies, x=x, cache={})
            batch.extras = self.extras(batch)
            batch.y = graph.y[some].reshape(-1, 1).to(self.device)
            batch.group = some.repeat_interleave(len(graph.x)).to(self.device)
            if self.options.prior and "prior" in graph:
                logits = torch.from_numpy(target_first(graph.prior.numpy(), is_target.numpy()))
                batch.prior = Prior(logits.reshape(-1, 1).float().to(self.device), self.options.prior_gain)
            yield batch

    def _copies_of(self, graph: Graph, count: int) -> tuple[Batch, Tensor | None]:
        """Their edges, which are sorted only once, with one copy's features; and the correlation factors."""
        if (id(graph), count) not in self._copies:
            one, copy = self.prepared(graph), torch.arange(count, device=self.device)
            edges = (one.edge_index[:, None] + copy[:, None] * one.num_nodes).flatten(1)
            self._copies[id(graph), count] = (
                Batch(one.x, edges, graph_index=copy.repeat_interleave(one.num_nodes)),
                graph.factors.to(self.device) if "factors" in graph else None,
            )
        return self._copies[id(graph), count]
