"""Products with a batch's node features, which may be sparse."""

from torch import Tensor

from vecformer_cli.core import Batch
from vecformer_cli.ops.dense import linear
from vecformer_cli.ops.sparse import SparsePattern, aggregate


def project_features(batch: Batch, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear(batch.x, weight, bias)`."""
    if not batch.x.is_sparse_csr:
        return linear(batch.x, weight, bias)
    out = aggregate(batch.cached(_pattern), batch.x.values(), weight.T)
    return out if bias is None else out + bias


def _pattern(batch: Batch) -> SparsePattern:
    return SparsePattern(batch.x.crow_indices().long(), batch.x.col_indices().long(), batch.x.shape[1])
