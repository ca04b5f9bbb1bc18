"""Drop-in forms of torch's linear map and dropout that are several times faster on a CPU."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_FEWEST_ROWS_FOR_ONEDNN = 2048  # below this its set-up costs more than it saves
# oneDNN compiles code for each new shape. Batches of graphs never repeat one, so small inputs are
# padded to a multiple of this many rows; larger ones dwarf the compilation.
_ROW_MULTIPLE, _MOST_PADDED_ROWS = 256, 6144
_LEVELS = 2**16  # dropout rates are rounded to a multiple of 1 / _LEVELS


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    in_fp32_on_cpu = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (_ONEDNN and in_fp32_on_cpu and x.ndim == 2 and len(x) >= _FEWEST_ROWS_FOR_ONEDNN):
        return F.linear(x, weight, bias)
    if len(x) < _MOST_PADDED_ROWS and len(x) % _ROW_MULTIPLE:
        padding = x.new_zeros(-len(x) % _ROW_MULTIPLE, x.shape[1])
        return linear(torch.cat([x, padding]), weight, bias)[: len(x)]
    # A 1×1 convolution is the public way to oneDNN's matrix product, which on AMD cores is
    # over twice as fast as MKL's. The channels-last view of the rows needs no copy.
    image = x.contiguous().view(1, len(x), 1, -1).permute(0, 3, 1, 2)
    return F.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(x), -1)


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """`F.dropout`. It follows torch's seed."""
    if not (x.is_cpu and training and 0 < rate < 1):
        return F.dropout(x, rate, training)
    # torch draws one double per element, on one thread; here a 64-bit draw serves four elements.
    words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((x.numel() + 3) // 4)
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    kept = np.greater_equal(words.view(np.int16)[: x.numel()], dropped - _LEVELS // 2)
    return _Mask.apply(x, torch.from_numpy(kept.view(np.uint8)).view(x.shape), _LEVELS / (_LEVELS - dropped))


class _Mask(torch.autograd.Function):
    """x · kept · scale, holding one byte per element for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kept: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(kept)
        ctx.scale = scale
        return kept.to(x.dtype).mul_(scale).mul_(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Mask.apply(grad, *ctx.saved_tensors, ctx.scale), None, None


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)
