"""Products with a batch's node features, which may be sparse."""

from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.ops.dense import dropout, linear
from vecformer_cli.ops.sparse import SparsePattern, aggregate


def project_features(batch: Batch, weight: Tensor, bias: Tensor | None = None, rate: float = 0) -> Tensor:
    """`F.linear(batch.x, weight, bias)`, with dropout at `rate` on the features."""
    if not batch.x.is_sparse_csr:
        return linear(dropout(batch.x, rate, True), weight, bias)
    out = aggregate(batch.cached(_pattern), dropout(batch.x.values(), rate, True), weight.T)
    return out if bias is None else out + bias


def _pattern(batch: Batch) -> SparsePattern:
    return SparsePattern(batch.x.crow_indices().long(), batch.x.col_indices().long(), batch.x.shape[1])
