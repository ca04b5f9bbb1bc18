"""The feature encoding: fitted on the graph that training sees, stored in the run, applied to any graph."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from vecformer_cli.core import Options, VecformerError
from vecformer_cli.ops.sparse import csr_tensor


class EncodingOptions(Options):
    scale: Literal["max", "rms", "none"] = "max"


@dataclass(frozen=True)
class FeatureEncoding:
    """Divides each column by its largest magnitude or its root mean square, so zeros stay zero."""

    divisors: Tensor

    @classmethod
    def fit(cls, x: Tensor, options: EncodingOptions) -> Self:
        if options.scale == "none":
            return cls(torch.ones(x.shape[1]))
        if options.scale == "max":
            divisors = _reduce_columns(x, torch.abs, "amax")
        else:
            divisors = (_reduce_columns(x, lambda values: values.double().square(), "sum") / len(x)).sqrt()
        divisors = divisors.float()
        return cls(divisors.masked_fill(divisors == 0, 1))

    @property
    def features(self) -> int:
        return len(self.divisors)

    def require_fit(self, graph: Data) -> None:
        if graph.x.shape[1] != self.features:
            raise VecformerError(
                f"The run was trained on {self.features} features per node, but this data has "
                f"{graph.x.shape[1]}. Give it data with the same columns, or train a new run."
            )

    def apply(self, graph: Data) -> Data:
        self.require_fit(graph)
        x = graph.x
        encoded = copy(graph)
        if x.is_sparse_csr:
            values = x.values().float() / self.divisors[x.col_indices()]
            encoded.x = csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
        else:
            encoded.x = x.float() / self.divisors
        return encoded


def _reduce_columns(x: Tensor, transform: Callable[[Tensor], Tensor], reduction: str) -> Tensor:
    if not x.is_sparse_csr:
        return getattr(transform(x), reduction)(0)
    values = transform(x.values())
    return values.new_zeros(x.shape[1]).scatter_reduce_(0, x.col_indices().long(), values, reduction)
