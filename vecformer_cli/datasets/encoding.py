"""The feature encoding: fitted on what training sees, stored in the run, applied to any graph."""

from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from vecformer_cli.core import Options, VecformerError, Widths
from vecformer_cli.datasets.base import Dataset, Split
from vecformer_cli.ops.sparse import csr_tensor


class EncodingOptions(Options):
    scale: Literal["max", "rms", "none"] = "max"


def widths_of(graph: Data) -> Widths:
    return Widths(graph.x.shape[1], graph.edge_attr.shape[1] if "edge_attr" in graph else 0)


@dataclass(frozen=True)
class FeatureEncoding:
    """Divides each column by its largest magnitude or its root mean square, so zeros stay zero."""

    node_divisors: Tensor
    edge_divisors: Tensor

    @classmethod
    def fit(cls, dataset: Dataset, split: Split, options: EncodingOptions) -> Self:
        """In a node task, on the whole graph. In a graph task, on the training graphs."""
        graph = dataset.graph
        seen = torch.ones(len(graph.x), dtype=torch.bool)
        if dataset.task.level == "graph":
            seen = torch.isin(graph.batch, split["train"])
        for_edges = torch.ones(0)
        if "edge_attr" in graph:
            for_edges = column_divisors(graph.edge_attr, seen[graph.edge_index[0]], options.scale)
        return cls(column_divisors(graph.x, seen, options.scale), for_edges)

    @property
    def features(self) -> Widths:
        return Widths(len(self.node_divisors), len(self.edge_divisors))

    def require_fit(self, graph: Data) -> None:
        for of, needed, found in zip(Widths._fields, self.features, widths_of(graph), strict=True):
            if found != needed:
                raise VecformerError(
                    f"The run was trained on {needed} features per {of}, but this data has {found}. "
                    "Give it data with the same columns, or train a new run."
                )

    def apply(self, graph: Data) -> Data:
        self.require_fit(graph)
        x, encoded = graph.x, copy(graph)
        if x.is_sparse_csr:
            values = x.values().float() / self.node_divisors[x.col_indices()]
            encoded.x = csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
        else:
            encoded.x = x.float() / self.node_divisors
        if "edge_attr" in graph:
            encoded.edge_attr = graph.edge_attr.float() / self.edge_divisors
        return encoded


def column_divisors(x: Tensor, seen: Tensor, scale: str) -> Tensor:
    """From the rows that `seen` marks. A column that is zero in all of them is left as it is."""
    if scale == "none" or not seen.any():
        return torch.ones(x.shape[1])
    values = x.values() * seen.repeat_interleave(x.crow_indices().diff()) if x.is_sparse_csr else x[seen]
    values, reduction = (values.abs(), "amax") if scale == "max" else (values.double().square(), "sum")
    if x.is_sparse_csr:
        sizes = values.new_zeros(x.shape[1]).scatter_reduce_(0, x.col_indices().long(), values, reduction)
    else:
        sizes = getattr(values, reduction)(0)
    divisors = (sizes if scale == "max" else (sizes / seen.sum()).sqrt()).float()
    return divisors.masked_fill(divisors == 0, 1)
