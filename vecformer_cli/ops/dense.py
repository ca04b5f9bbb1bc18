"""Drop-in forms of torch's linear map and dropout that are several times faster on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vecformer_cli.ops.jit import kernel
from vecformer_cli.ops.scalars import as_arrays, dropout_key, kept, narrow, suits_kernels, widen
from vecformer_cli.ops.threads import in_threads

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_FEWEST_ROWS_FOR_ONEDNN = 2048  # below this its set-up costs more than it saves
_ROW_MULTIPLE, _MOST_PADDED_ROWS = 256, 6144  # more rows than this dwarf a compilation
_shapes_vary = ContextVar("shapes_vary", default=False)
_NUMBERS_PER_THREAD = 2**17  # fewer are not worth a thread


@contextmanager
def varying_shapes(vary: bool) -> Iterator[None]:
    """oneDNN compiles code for each new shape. Batches never repeat one, so here `linear` pads rows."""
    earlier = _shapes_vary.set(vary)
    try:
        yield
    finally:
        _shapes_vary.reset(earlier)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if not (_ONEDNN and x.is_cpu and x.ndim == 2 and len(x) >= _FEWEST_ROWS_FOR_ONEDNN):
        return F.linear(x, weight, bias)
    if len(x) < _MOST_PADDED_ROWS and len(x) % _ROW_MULTIPLE and _shapes_vary.get():
        padding = x.new_zeros(-len(x) % _ROW_MULTIPLE, x.shape[1])
        return linear(torch.cat([x, padding]), weight, bias)[: len(x)]
    if x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    # A 1×1 convolution is the public way to oneDNN's matrix product, which on AMD cores is
    # over twice as fast as MKL's. The channels-last view of the rows needs no copy.
    image = x.contiguous().view(1, len(x), 1, -1).permute(0, 3, 1, 2)
    return F.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(x), -1)


def take(h: Tensor, nodes: Tensor | None) -> Tensor:
    """The rows of those nodes, or all."""
    return h if nodes is None else h.index_select(0, nodes)


def product_type(x: Tensor) -> torch.dtype:
    """What a matrix product would cast it to."""
    is_cast = x.dtype == torch.float32 and torch.is_autocast_enabled(x.device.type)
    return torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """`F.dropout`. It follows torch's seed."""
    if not (training and 0 < rate < 1 and suits_kernels(x, x.numel())):
        return F.dropout(x, rate, training)
    return _Dropout.apply(x, dropout_key(rate))


@kernel
def _drop(x: np.ndarray, first: int, key: Any, out: np.ndarray) -> None:
    for place in range(len(x)):
        out[place] = narrow(widen(x[place]) * kept(first + place, key), out)


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, key: Any) -> Tensor:
        ctx.key, out = key, torch.empty_like(x, memory_format=torch.contiguous_format)
        values, results = (each.ravel() for each in as_arrays(x, out))
        in_threads(
            lambda part: _drop(values[part], part.start, key, results[part]), len(values), _NUMBERS_PER_THREAD
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Dropout.apply(grad, ctx.key), None


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)
