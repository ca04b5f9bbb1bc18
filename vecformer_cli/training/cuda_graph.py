"""Replays a training step as one CUDA graph. On a small graph, launching kernels takes most of the time."""

from collections.abc import Callable

import torch
from torch import Tensor

from vecformer_cli.core import Batch

Figures = dict[str, Tensor]


class ReplayedStep:
    """Captures the step once it is given the same batch twice running."""

    def __init__(self, step: Callable[[Batch], Figures], device: torch.device) -> None:
        self._step, self._device, self._stream = step, device, torch.cuda.Stream(device)
        self._batch: Batch | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> Figures:
        with torch.cuda.device(self._device):
            if batch is not self._batch:
                self._batch, self._graph = batch, None
                # On the stream that will capture it. This step also fills the batch's caches.
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    figures = self._step(batch)
                torch.cuda.current_stream().wait_stream(self._stream)
                return figures
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._figures = self._step(batch)
            self._graph.replay()
            return {name: value.clone() for name, value in self._figures.items()}
