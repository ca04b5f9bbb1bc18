"""Training labels as further features of their nodes (Shi et al., 2021, arXiv:2009.03509).

They are the last columns, one per class. The run stores them, and `identity` finds their nodes again.
"""

import torch
from torch import Tensor

from vecformer_cli.ops.sparse import with_values
from vecformer_cli.ops.spill import large_empty


def with_zeros(x: Tensor, columns: range, nodes: Tensor | None = None) -> Tensor:
    """In these columns, for the nodes that the mask `nodes` marks, or for all."""
    if not columns:
        return x
    nodes = torch.ones(len(x), dtype=torch.bool, device=x.device) if nodes is None else nodes
    if not x.is_sparse_csr:
        out = large_empty(*x.shape).copy_(x) if x.is_cpu else x.clone()
        out[:, columns.start : columns.stop].masked_fill_(nodes[:, None], 0)
        return out
    is_inside = (x.col_indices() >= columns.start) & (x.col_indices() < columns.stop)
    return with_values(
        x, x.values().masked_fill(nodes.repeat_interleave(x.crow_indices().diff()) & is_inside, 0)
    )


def without_labels(x: Tensor, columns: int, hidden: Tensor | None = None) -> Tensor:
    return with_zeros(x, range(x.shape[1] - columns, x.shape[1]), hidden)
