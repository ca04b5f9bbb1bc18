"""Attention over the Nf·Ns graph tokens (equation 12) without building them.

Token (i, j) is a_ij f_i + b_ij s_j, and the key and value maps are linear. So with u_i = q·K(f_i) / √d
and v_j = q·K(s_j) / √d, exactly:

    p_ij   = softmax over (i, j) of  a_ij u_i + b_ij v_j
    output = Σ_i (Σ_j p_ij a_ij) V(f_i) + Σ_j (Σ_i p_ij b_ij) V(s_j)

The matrix products have Nf + Ns columns instead of Nf·Ns. This module computes the part between them.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from vecformer_cli.ops import cuda, token_kernel
from vecformer_cli.ops.scalars import as_arrays


def token_shares(scores: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """From each node's [u, v] to its [Σ_j p_ij a_ij, Σ_i p_ij b_ij], both nodes × (Nf + Ns).

    `a` and `b` are Nf × Ns.
    """
    if scores.is_cpu and scores.dtype != torch.float64:
        return _Kernel.apply(scores.float(), a.float(), b.float())
    if cuda.suits_triton(scores):
        return token_shares_in_triton(scores, a, b)
    return token_shares_in_torch(scores, a, b)


def token_shares_in_torch(scores: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The same on any device: ordinary attention in the coordinates of the Nf + Ns tokens."""
    f, s = (torch.eye(size, dtype=a.dtype, device=a.device) for size in a.shape)
    tokens = torch.cat([a[..., None] * f[:, None], b[..., None] * s[None]], -1).flatten(0, 1)
    # Fused attention kernels, which store no nodes × tokens matrix, want a width divisible by 8.
    width = scores.shape[1]
    queries, tokens = (F.pad(t, (0, -width % 8))[None, None] for t in (scores, tokens))
    return F.scaled_dot_product_attention(queries, tokens, tokens, scale=1.0)[0, 0, :, :width]


def token_shares_in_triton(scores: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _Triton.apply(*(tensor.float().contiguous() for tensor in (scores, a, b)))


class _Triton(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, a: Tensor, b: Tensor) -> Tensor:
        from vecformer_cli.ops import token_triton  # only torch's CUDA builds bring Triton

        with torch.cuda.device_of(scores):
            shares, normalisers = token_triton.forward(scores, a, b)
        ctx.save_for_backward(scores, a, b, shares, normalisers)
        return shares

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        from vecformer_cli.ops import token_triton

        with torch.cuda.device_of(grad):
            return token_triton.backward(*ctx.saved_tensors, grad.contiguous())  # type: ignore[call-arg]


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, a: Tensor, b: Tensor) -> Tensor:
        results = token_kernel.forward(*as_arrays(scores, a, b))
        shares, normalisers = map(torch.from_numpy, results)
        ctx.save_for_backward(scores, a, b, shares, normalisers)
        return shares

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        grads = token_kernel.backward(*as_arrays(*ctx.saved_tensors, grad))
        return tuple(map(torch.from_numpy, grads))
