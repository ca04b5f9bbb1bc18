"""Runs an encoder over a large graph one layer at a time, and within a layer one block of nodes at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.models.encoders.blocks import block_of
from vecformer_cli.models.encoders.stack import Stack
from vecformer_cli.ops.spill import large_empty
from vecformer_cli.training.subgraphs import EVERY, Subgraphs

# The most numbers that a block gathers, unless one node alone has more neighbours.
BLOCK_NUMBERS = 1 << 25


class Layerwise:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._kept: tuple[Subgraphs, list[Tensor], Tensor] | None = None

    def parts(self, subgraphs: Subgraphs, rows: Tensor) -> Iterator[tuple[Batch, Tensor]]:
        """Batches that hold the encoder's output for the rows, in order."""
        h, last = self._before_last_layer(subgraphs), self._stack.options.layers - 1
        for some in self._blocks(subgraphs, rows.numpy()):
            batch, encoded = self._layer(last, subgraphs, some, h)
            extras = {name: values[: len(some)] for name, values in batch.extras.items()}
            part = Batch(encoded[:, :0], batch.edge_index[:, :0], batch.rows, extras=extras, encoded=encoded)
            yield part, torch.from_numpy(some)

    def _blocks(self, subgraphs: Subgraphs, nodes: np.ndarray) -> list[np.ndarray]:
        # A node's own output and readout weigh as much as several neighbours.
        load = (subgraphs.starts[nodes + 1] - subgraphs.starts[nodes] + 8).cumsum()
        block_of_node = load // max(BLOCK_NUMBERS // self._stack.width, 1)
        return np.split(nodes, 1 + np.flatnonzero(np.diff(block_of_node)))

    def _layer(self, depth: int, subgraphs: Subgraphs, nodes: np.ndarray, h: Tensor) -> tuple[Batch, Tensor]:
        batch = subgraphs.around(nodes, [EVERY], h)
        block = block_of(batch, 0)
        return batch, self._stack.layer(depth, batch.x, block, block.rows)

    def _before_last_layer(self, subgraphs: Subgraphs) -> Tensor:
        """For every node. It is kept while the weights stay the same, as each split needs it."""
        weights = [value.clone() for value in self._stack.state_dict().values()]
        if self._kept and self._kept[0] is subgraphs and all(map(torch.equal, self._kept[1], weights)):
            return self._kept[2]
        self._kept, shape = None, (subgraphs.whole.num_nodes, self._stack.width)
        blocks, h = self._blocks(subgraphs, np.arange(shape[0])), large_empty(*shape)
        for nodes in blocks:
            h[nodes[0] : nodes[-1] + 1] = next(self._stack.layer_outputs(subgraphs.around(nodes, [0])))
        for depth in range(self._stack.options.layers - 1):
            previous, h = h, large_empty(*shape)
            for nodes in blocks:
                h[nodes[0] : nodes[-1] + 1] = self._layer(depth, subgraphs, nodes, previous)[1]
        self._kept = subgraphs, weights, h
        return h
