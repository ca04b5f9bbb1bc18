"""Cuts batches out of one large graph, which stays on the CPU and may be mapped from disk."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.ops.sparse import take_rows

EVERY = 2**31  # a fanout that leaves no neighbour out


class Subgraphs:
    def __init__(self, whole: Batch, device: torch.device) -> None:
        self.whole, self._device, count = whole, device, whole.num_nodes
        self._sources, targets = whole.edge_index.numpy()
        self._weights = None if whole.edge_weight is None else whole.edge_weight.numpy()
        if (targets[1:] < targets[:-1]).any() or (self._sources == targets).any():
            weights = np.ones(len(targets), np.float32) if self._weights is None else self._weights
            weights = weights * (self._sources != targets)
            links = sp.csr_array((weights, (targets, self._sources)), (count, count))
            links.eliminate_zeros()
            self._sources, self.starts = links.indices, links.indptr.astype(np.int64)
            self._weights = None if (links.data == 1).all() else links.data
        else:
            self.starts = targets.searchsorted(np.arange(count + 1))
        totals = (
            self.starts if self._weights is None else np.r_[0, self._weights.cumsum(dtype=float)][self.starts]
        )
        self._degrees = np.diff(totals).astype(np.float32)
        self._place = np.full(count, -1)  # of each node in the batch that is being cut

    def _draw(self, nodes: np.ndarray, fanout: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Up to `fanout` edges into each node: their sources, targets' places in `nodes`, and weights.

        They are evenly spaced from a random start, so each is equally likely. A drawn edge also stands for
        those that were not, by its weight, so sums over neighbours keep their expected value.
        """
        first, degree = self.starts[nodes], self.starts[nodes + 1] - self.starts[nodes]
        drawn = degree.clip(max=fanout)
        targets = np.arange(len(nodes)).repeat(drawn)
        entries, weights = np.arange(len(targets)) - (drawn.cumsum() - drawn)[targets], None
        if (drawn < degree).any():
            offset = torch.randint(2**62, (len(nodes),)).numpy() % degree.clip(min=1)
            entries = (entries * degree[targets] + offset[targets]) // drawn[targets]
            weights = (degree / drawn.clip(min=1)).astype(np.float32)[targets]
        entries += first[targets]
        if self._weights is not None:
            weights = self._weights[entries] * (1 if weights is None else weights)
        return self._sources[entries], targets, weights

    def around(self, seeds: np.ndarray, fanouts: Sequence[int], x: Tensor | None = None) -> Batch:
        """The distinct `seeds`, then the nodes of each hop. `x` takes the place of the features."""
        nodes, done, place, hops = seeds, 0, self._place, []
        place[seeds] = np.arange(len(seeds))
        for fanout in fanouts:
            sources, targets, weights = self._draw(nodes[done:], fanout)
            new = sources[place[sources] < 0]
            place[new] = np.arange(len(new))
            new = new[place[new] == np.arange(len(new))]  # each once
            place[new] = len(nodes) + np.arange(len(new))
            hops.append((place[sources], done + targets, weights, len(nodes)))
            nodes, done = np.concatenate([nodes, new]), len(nodes)
        place[nodes] = -1
        edges = np.concatenate([np.stack(hop[:2]) for hop in hops], 1)
        weights = None
        if any(hop[2] is not None for hop in hops):
            weights = np.concatenate(
                [np.ones(len(hop[0]), np.float32) if hop[2] is None else hop[2] for hop in hops]
            )
        return self._batch(nodes, edges, weights, self._degrees[nodes], [hop[3] for hop in hops], x)

    def among(self, nodes: np.ndarray, rows: int) -> Batch:
        """The induced subgraph of distinct `nodes`, whose first `rows` are to be predicted."""
        sources, targets, weights = self._draw(nodes, EVERY)
        self._place[nodes] = np.arange(len(nodes))
        sources = self._place[sources]
        self._place[nodes] = -1
        kept = np.flatnonzero(sources >= 0)
        edges, weights = np.stack([sources[kept], targets[kept]]), None if weights is None else weights[kept]
        degrees = np.bincount(edges[1], weights, len(nodes)).astype(np.float32)
        return self._batch(nodes, edges, weights, degrees, [rows])

    def linked(self, anchors: np.ndarray, fanouts: Sequence[int]) -> Batch:
        """Around the anchors and one neighbour of each. Those pairs are the batch's `core`."""
        partners, of_anchor, _ = self._draw(anchors, 1)
        seeds, places = np.unique(np.concatenate([anchors, partners]), return_inverse=True)
        pairs = np.stack([places[len(anchors) :], places[of_anchor]])
        edges = pairs[:, pairs[1].argsort(kind="stable")]
        core = self._batch(seeds, edges, None, self._degrees[seeds], [len(seeds)])
        return replace(self.around(seeds, fanouts), core=core)

    def _batch(
        self,
        nodes: np.ndarray,
        edges: np.ndarray,
        weights: np.ndarray | None,
        degrees: np.ndarray,
        within_hop: list[int],
        x: Tensor | None = None,
    ) -> Batch:
        def moved(values: np.ndarray | Tensor) -> Tensor:
            return torch.as_tensor(values).to(self._device, non_blocking=True)

        chosen = torch.from_numpy(nodes).long()
        return Batch(
            moved(take_rows(self.whole.x if x is None else x, chosen)),
            moved(np.ascontiguousarray(edges)),
            rows=torch.arange(within_hop[0], device=self._device),
            edge_weight=None if weights is None else moved(weights),
            extras={
                name: moved(values[chosen.to(values.device)]) for name, values in self.whole.extras.items()
            },
            reach=[(count, int(edges[1].searchsorted(count))) for count in within_hop],
            degrees=moved(degrees),
        )
