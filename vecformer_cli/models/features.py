"""Products with a batch's node features, which may be sparse."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.ops.dense import dropout, linear, product_type
from vecformer_cli.ops.sparse import SparsePattern, aggregate


def project_features(batch: Batch, weight: Tensor, bias: Tensor | None = None, rate: float = 0) -> Tensor:
    """`F.linear(batch.x, weight, bias)`, with dropout at `rate` on the features."""
    if not batch.x.is_sparse_csr:
        x = batch.x if batch.x.requires_grad else batch.cached(_cast, product_type(batch.x))
        return linear(dropout(x, rate, True), weight, bias)
    pattern, values, dense = batch.cached(_parts)
    on_sparse, on_dense = (
        weight.split([pattern.num_columns, dense.shape[1]], 1) if dense.shape[1] else (weight, None)
    )
    out = aggregate(pattern, dropout(values, rate, True), on_sparse.T)
    if on_dense is not None:
        return out + linear(dropout(dense, rate, True), on_dense, bias)
    return out if bias is None else out + bias.to(out.dtype)


class InputLayer(nn.Linear):
    """Dropout on a batch's features, then a linear map."""

    def __init__(self, features: int, width: int, rate: float, *, bias: bool = True) -> None:
        super().__init__(features, width, bias)
        self._rate = rate

    @property
    def rate(self) -> float:
        return self._rate if self.training else 0

    def forward(self, batch: Batch) -> Tensor:  # type: ignore[override]
        return project_features(batch, self.weight, self.bias, self.rate)


def _cast(batch: Batch, dtype: torch.dtype) -> Tensor:
    return batch.x.to(dtype)


def _parts(batch: Batch) -> tuple[SparsePattern, Tensor, Tensor]:
    """The sparse columns' pattern and values, and the dense columns."""
    x, values = batch.x, batch.x.values()
    pattern = SparsePattern(x.crow_indices().long(), x.col_indices().long(), x.shape[1])
    first, dense = x.shape[1] - batch.dense_columns, values.new_zeros(len(x), batch.dense_columns)
    if not batch.dense_columns:
        return pattern, values, dense
    is_dense = pattern.columns >= first
    dense[pattern.rows[is_dense], pattern.columns[is_dense] - first] = values[is_dense]
    starts = F.pad((~is_dense).cumsum(0), (1, 0))[pattern.row_starts]
    return SparsePattern(starts, pattern.columns[~is_dense], first), values[~is_dense], dense
