"""Training labels as further features of their nodes (Shi et al., 2021, arXiv:2009.03509).

They are the last columns, one per class. The run stores them, and `identity` finds their nodes again.
"""

import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from vecformer_cli.datasets.graphs import from_scipy, to_scipy
from vecformer_cli.ops.sparse import with_values
from vecformer_cli.ops.spill import large_empty


def with_label_columns(x: Tensor, classes: Tensor, columns: int) -> Tensor:
    is_known = classes >= 0
    if not x.is_sparse_csr:
        out = large_empty(len(x), x.shape[1] + columns)
        out[:, : x.shape[1]], out[:, x.shape[1] :] = x, classes[:, None] == torch.arange(columns)
        return out
    starts = F.pad(is_known.cumsum(0), (1, 0))
    labels = sp.csr_array((torch.ones(int(starts[-1])), classes[is_known], starts), (len(x), columns))
    return from_scipy(sp.hstack([to_scipy(x), labels], format="csr"))


def without_labels(x: Tensor, columns: int, hidden: Tensor | None = None) -> Tensor:
    """With zeros in the label columns of the nodes that `hidden` marks, or of all."""
    if not columns:
        return x
    first = x.shape[1] - columns
    hidden = torch.ones(len(x), dtype=torch.bool, device=x.device) if hidden is None else hidden
    if not x.is_sparse_csr:
        out = large_empty(*x.shape).copy_(x) if x.is_cpu else x.clone()
        out[:, first:].masked_fill_(hidden[:, None], 0)
        return out
    is_hidden = hidden.repeat_interleave(x.crow_indices().diff()) & (x.col_indices() >= first)
    return with_values(x, x.values().masked_fill(is_hidden, 0))
