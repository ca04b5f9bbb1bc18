"""Products with a batch's node features, which may be sparse."""

import torch
from torch import Tensor, nn

from vecformer_cli.core import Batch
from vecformer_cli.ops.dense import dropout, linear, product_type
from vecformer_cli.ops.sparse import SparsePattern, aggregate


def project_features(batch: Batch, weight: Tensor, bias: Tensor | None = None, rate: float = 0) -> Tensor:
    """`F.linear(batch.x, weight, bias)`, with dropout at `rate` on the features."""
    if not batch.x.is_sparse_csr:
        x = batch.x if batch.x.requires_grad else batch.cached(_cast, product_type(batch.x))
        return linear(dropout(x, rate, True), weight, bias)
    out = aggregate(batch.cached(_pattern), dropout(batch.x.values(), rate, True), weight.T)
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


def _pattern(batch: Batch) -> SparsePattern:
    return SparsePattern(batch.x.crow_indices().long(), batch.x.col_indices().long(), batch.x.shape[1])
