"""Which graph each node of a batch belongs to, and pooling over each graph."""

from typing import Literal

from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.ops.packed_attention import Sequences

Pooling = Literal["mean", "sum", "max"]


def graph_of_node(batch: Batch) -> Tensor:
    return batch.edge_index.new_zeros(batch.num_nodes) if batch.graph_index is None else batch.graph_index


def graph_sizes(batch: Batch) -> Tensor:
    return batch.cached(_count_nodes)


def _count_nodes(batch: Batch) -> Tensor:
    if batch.graph_index is None:  # without waiting for a GPU
        return batch.edge_index.new_full((1,), batch.num_nodes)
    return batch.graph_index.bincount()


def graph_spans(batch: Batch) -> tuple[Tensor, Tensor]:
    """For each node, the first node and the size of its graph."""
    return batch.cached(_spans)


def _spans(batch: Batch) -> tuple[Tensor, Tensor]:
    index, sizes = graph_of_node(batch), graph_sizes(batch)
    return (sizes.cumsum(0) - sizes)[index], sizes[index]


def sequences_of(batch: Batch) -> Sequences | None:
    """Each graph's nodes as a sequence to attend within, if there are several graphs."""
    return None if batch.graph_index is None else batch.cached(_sequences)


def _sequences(batch: Batch) -> Sequences:
    return Sequences(graph_sizes(batch))


def pool(h: Tensor, batch: Batch, pooling: Pooling) -> Tensor:
    """From nodes × width to graphs × width."""
    index, sizes, h = graph_of_node(batch), graph_sizes(batch), h.float()
    pooled, per_row = h.new_zeros(len(sizes), *h.shape[1:]), (-1, *[1] * (h.ndim - 1))
    if pooling == "max":
        return pooled.scatter_reduce(0, index.view(per_row).expand_as(h), h, "amax", include_self=False)
    return pooled.index_add(0, index, h) / (sizes.view(per_row) if pooling == "mean" else 1)
