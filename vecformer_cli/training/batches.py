"""Batch sources: how some rows of a graph reach a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch_geometric.data import Data

from vecformer_cli.core import Batch, Configurable
from vecformer_cli.datasets.base import Subset
from vecformer_cli.models.base import Model


class BatchSource(Configurable, ABC):
    def __init__(self, model: Model, device: torch.device, options: Any) -> None:
        self.model, self.device, self.options = model, device, options

    @abstractmethod
    def batches(self, subset: Subset, *, training: bool) -> Iterable[Batch]:
        """One pass over the subset's rows, in their order unless `training`.

        Draw what is random from torch's generator, which the loop seeds each epoch, so that a resumed run
        sees the same batches.
        """


class WholeGraph(BatchSource):
    """One batch: the whole graph, moved to the device and prepared once."""

    def __init__(self, model: Model, device: torch.device, options: Any) -> None:
        super().__init__(model, device, options)
        # Keyed by identity. Each entry holds its key's objects, so that no id is reused.
        self._graphs: dict[int, tuple[Data, Batch]] = {}
        self._batches: dict[int, tuple[Subset, Batch]] = {}

    def batches(self, subset: Subset, *, training: bool) -> Iterable[Batch]:
        if id(subset) not in self._batches:
            graph, rows = subset
            per_row = {
                key: graph[key][rows].to(self.device) for key in ("y", "environment", "group") if key in graph
            }
            self._batches[id(subset)] = (
                subset,
                replace(self._prepared(graph), rows=rows.to(self.device), **per_row),
            )
        return [self._batches[id(subset)][1]]

    def _prepared(self, graph: Data) -> Batch:
        if id(graph) not in self._graphs:
            batch = Batch(
                graph.x.to(self.device),
                graph.edge_index.to(self.device),
                graph_index=graph.batch.to(self.device) if "batch" in graph else None,
            )
            # Its own seed: what `prepare` draws must not depend on the epoch at which a run resumes.
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []), torch.no_grad():
                torch.manual_seed(0)
                batch.extras = self.model.prepare(batch)
            self._graphs[id(graph)] = graph, batch
        return self._graphs[id(graph)][1]
