"""Replays work on one batch as a CUDA graph. On a small graph, launching kernels takes most of the time."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from vecformer_cli.core import Batch, Configurable
from vecformer_cli.ops.cuda import is_asked_for
from vecformer_cli.training.machine import Machine

Figures = dict[str, Tensor]


def can_replay(module: nn.Module, machine: Machine) -> bool:
    """Each part's own class must say so: a subclass may have added what a replay would skip."""
    parts = (each for each in module.modules() if isinstance(each, Configurable))
    suits = machine.device.type == "cuda" and not machine.in_batches and not is_asked_for("no-graphs")
    return suits and all(vars(type(part)).get("replayable") for part in parts)


class Replayed:
    """Captures the work once it is given the same batch twice running."""

    def __init__(self, work: Callable[[Batch], Figures], device: torch.device) -> None:
        self._work, self._device, self._stream = work, device, torch.cuda.Stream(device)
        self._batch: Batch | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> Figures:
        with torch.cuda.device(self._device):
            if batch is not self._batch:
                self._batch, self._graph = batch, None
                # On the stream that will capture it. This pass also fills the batch's caches.
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    figures = self._work(batch)
                torch.cuda.current_stream().wait_stream(self._stream)
                return figures
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._figures = self._work(batch)
            self._graph.replay()
            return {name: value.clone() for name, value in self._figures.items()}
