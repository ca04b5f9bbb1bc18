"""Hop features SᵏX, where S = D^-½ (A + I) D^-½, behind a linear map W.

Dense features are propagated once, before training. Sparse ones would fill in, so there W goes first and
Sᵏ(XW), which is the same and far narrower, is computed in each step.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from vecformer_cli.plugin import (
    Batch,
    Encoder,
    WidthOptions,
    dropout,
    linear,
    product_type,
    project_features,
    smooth,
    take,
)

HOP = "hop"  # and its number: the name among a batch's extras


class HopOptions(WidthOptions):
    hops: int = Field(2, ge=1, le=64)
    ranges: ClassVar = {"hops": (1, 6)}


def powers(h: Tensor, batch: Batch, last: int) -> Iterator[Tensor]:
    """h, Sh, ..., and S to the power `last` times h."""
    yield h
    for _ in range(last):
        yield (h := smooth(h, batch))


class HopEncoder(Encoder):
    """An encoder that sees the graph only through hop features."""

    def __init__(self, options: HopOptions, used: Sequence[int]) -> None:
        super().__init__()
        self.width, self.used, self._is_precomputed = options.hidden, used, False

    @property
    def hops(self) -> int:
        return 0 if self._is_precomputed else self.used[-1]

    def prepare(self, graph: Batch) -> dict[str, Tensor]:
        self._is_precomputed = not graph.x.is_sparse_csr
        if not self._is_precomputed:
            return {}
        return {f"{HOP}{k}": x for k, x in enumerate(powers(graph.x, graph, self.used[-1])) if k in self.used}

    def project(self, batch: Batch, nodes: Tensor | None, layer: Any, hops: Sequence[int]) -> list[Tensor]:
        """SᵏXW + b at `nodes`, for each k in the ascending `hops`. `layer` is the `InputLayer` of W and b."""
        if f"{HOP}{hops[-1]}" not in batch.extras:
            projected = project_features(batch, layer.weight, None, layer.rate)
            every = enumerate(powers(projected, batch, hops[-1]))
            return [take(h, nodes) + (0 if layer.bias is None else layer.bias) for k, h in every if k in hops]
        rows_of = partial(batch.cached, _precomputed) if nodes is batch.rows else partial(_precomputed, batch)
        features = (rows_of(k, nodes, product_type(batch.x)) for k in hops)
        return [linear(dropout(x, layer.rate, True), layer.weight, layer.bias) for x in features]


def _precomputed(batch: Batch, hop: int, nodes: Tensor | None, dtype: torch.dtype) -> Tensor:
    return take(batch.extras[f"{HOP}{hop}"], nodes).to(dtype)
