"""Replays work on one batch as a CUDA graph. On a small graph, launching kernels takes most of the time."""

from collections import deque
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
    suits = machine.device.type == "cuda" and not machine.in_batches and is_asked_for("graphs")
    return suits and all(vars(type(part)).get("replayable") for part in parts)


class Replayed:
    """Captures the work on a batch that it is given a second time."""

    def __init__(self, work: Callable[[Batch], Figures], device: torch.device) -> None:
        self._work, self._device, self._stream = work, device, torch.cuda.Stream(device)
        self._met: deque[Batch] = deque(maxlen=2)  # the whole graph comes with and without positions
        self._captured: dict[int, tuple[torch.cuda.CUDAGraph, Figures, Batch]] = {}

    def __call__(self, batch: Batch) -> Figures:
        with torch.cuda.device(self._device):
            if id(batch) not in self._captured:
                if not any(batch is earlier for earlier in self._met):
                    return self._first_pass(batch)
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=self._stream):
                    self._captured[id(batch)] = graph, self._work(batch), batch
            graph, figures, _ = self._captured[id(batch)]
            graph.replay()
            return {name: value.clone() for name, value in figures.items()}

    def _first_pass(self, batch: Batch) -> Figures:
        """On the stream that will capture it. This also fills the batch's caches."""
        self._met.append(batch)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            figures = self._work(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return figures
