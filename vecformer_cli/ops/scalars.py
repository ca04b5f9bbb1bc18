"""What the model's kernels do with single numbers, in arithmetic that vectorises. They take fp32 or bf16."""

from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import overload

from vecformer_cli.ops.jit import kernel

FEWEST_NUMBERS = 20_000  # with fewer, torch's operations cost less than loading a kernel
_LOG2_E = np.float32(np.log2(np.e))
# A weight below 2^-64 of the largest changes no fp32 sum, and a smaller one would breed slow subnormals.
_SMALLEST_POWER = np.float32(-64)
# 2^r for |r| ≤ 1/2, to 2e-7: near-minimax coefficients, highest power first.
_C5, _C4, _C3, _C2, _C1, _C0 = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5])
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .astype(np.float32)
)
_ZERO = np.float32(0)


@kernel
def exp(x: np.float32) -> np.float32:
    """e^x for x ≤ 0, in arithmetic that vectorises, which np.exp does not."""
    power = x * _LOG2_E
    power = _SMALLEST_POWER if power < _SMALLEST_POWER else power
    power = _ZERO if power > _ZERO else power
    whole = np.rint(power)
    r = power - whole
    two_to_whole = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return (((((_C5 * r + _C4) * r + _C3) * r + _C2) * r + _C1) * r + _C0) * two_to_whole


def suits_kernels(values: torch.Tensor, numbers: int) -> bool:
    """Whether work on that many numbers like these should go to a kernel."""
    return values.is_cpu and values.dtype in (torch.float32, torch.bfloat16) and numbers >= FEWEST_NUMBERS


def as_arrays(*tensors: torch.Tensor) -> list[Any]:
    """Views of CPU tensors for a kernel. NumPy has no bf16, so that arrives as its bits."""
    plain = (tensor.detach().contiguous() for tensor in tensors)
    return [(each.view(torch.uint16) if each.dtype == torch.bfloat16 else each).numpy() for each in plain]


def widen(stored: Any) -> Any:
    """The float32 that an element of such an array stands for. Only kernels can call this, and the next."""
    raise NotImplementedError


def narrow(value: Any, like: np.ndarray) -> Any:
    """The float32 as an element of `like`."""
    raise NotImplementedError


@overload(widen)
def _widen(stored):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if stored == types.float32:
        return lambda stored: stored
    return lambda stored: np.uint32(np.uint32(stored) << 16).view(np.float32)


@overload(narrow)
def _narrow(value, like):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if like.dtype == types.float32:
        return lambda value, like: value
    return lambda value, like: _to_bf16(np.float32(value).view(np.uint32))


@kernel
def _to_bf16(bits: np.uint32) -> np.uint16:
    """To the nearest, and of two to the even."""
    return np.uint16(np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


def dropout_key(rate: float) -> tuple[np.uint32, np.uint32, np.uint32, np.float32]:
    """What `kept` needs: two seeds from torch's generator, the threshold and the scale."""
    first, second = torch.randint(2**32, (2,)).tolist() if rate else (0, 0)
    return np.uint32(first), np.uint32(second), np.uint32(rate * 2**32), np.float32(1 / (1 - rate))


@kernel
def kept(place: int, key: Any) -> np.float32:
    """Dropout's factor at a place. It is a hash (Wellons's lowbias32), so no mask need be stored."""
    bits = np.uint32(place + key[0])
    bits = np.uint32(np.uint32(bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)) ^ key[1]
    bits = np.uint32(np.uint32(bits ^ (bits >> 15)) * np.uint32(0x846CA68B))
    return key[3] if np.uint32(bits ^ (bits >> 16)) >= key[2] else _ZERO
