"""The Triton kernel behind `token_attention.token_shares`, which states the mathematics.

A program holds some nodes by all Ns structure tokens, and walks over the feature tokens. The weights p_ij are
never stored: the backward pass recomputes them from each node's log-sum-exp.
"""

# The kernels' arguments are Triton's to type.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 2048  # nodes × structure tokens in a program
MOST_PROGRAMS, MOST_PARTIAL_SUMS = 1024, 1 << 24  # each program has its own sums for a and b, so none waits


@triton.jit
def _logits(i, u_at, v, a, b, live, NS: tl.constexpr, WIDTH: tl.constexpr):
    """a_ij u_i + b_ij v_j for one i, with its parts."""
    j = tl.arange(0, WIDTH)
    u = tl.load(u_at + i, live, 0.0)[:, None]
    a_i = tl.load(a + i * NS + j, j < NS, 0.0)[None, :]
    b_i = tl.load(b + i * NS + j, j < NS, 0.0)[None, :]
    return tl.where(j[None, :] < NS, a_i * u + b_i * v, -float("inf")), u, a_i, b_i


@triton.jit
def forward_kernel(
    scores,
    a,
    b,
    shares,
    normalisers,
    nodes,
    NF: tl.constexpr,
    NS: tl.constexpr,
    WIDTH: tl.constexpr,
    NODES: tl.constexpr,
):
    node, j = tl.program_id(0).to(tl.int64) * NODES + tl.arange(0, NODES), tl.arange(0, WIDTH)
    live, row = node < nodes, node * (NF + NS)
    tile, inside = row[:, None] + NF + j[None, :], live[:, None] & (j[None, :] < NS)
    v = tl.load(scores + tile, inside, 0.0)
    peak, total = tl.full([NODES], -float("inf"), tl.float32), tl.zeros([NODES], tl.float32)
    for i in range(NF):
        logits, _u, _a, _b = _logits(i, scores + row, v, a, b, live, NS, WIDTH)
        higher = tl.maximum(peak, tl.max(logits, 1))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
        peak = higher
    of_s = tl.zeros([NODES, WIDTH], tl.float32)
    for i in range(NF):
        logits, _u, a_i, b_i = _logits(i, scores + row, v, a, b, live, NS, WIDTH)
        p = tl.exp(logits - peak[:, None]) / total[:, None]
        tl.store(shares + row + i, tl.sum(p * a_i, 1), live)
        of_s += p * b_i
    tl.store(shares + tile, of_s, inside)
    tl.store(normalisers + 2 * node, peak, live)
    tl.store(normalisers + 2 * node + 1, total, live)


@triton.jit
def backward_kernel(
    scores,
    a,
    b,
    normalisers,
    expected,
    grad,
    grad_scores,
    grad_ab,
    nodes,
    NF: tl.constexpr,
    NS: tl.constexpr,
    WIDTH: tl.constexpr,
    NODES: tl.constexpr,
):
    j, first = tl.arange(0, WIDTH), tl.program_id(0).to(tl.int64) * NODES
    own_sums = grad_ab + tl.program_id(0) * 2 * NF * NS + j
    while first < nodes:
        node = first + tl.arange(0, NODES)
        live, row = node < nodes, node * (NF + NS)
        tile, inside = row[:, None] + NF + j[None, :], live[:, None] & (j[None, :] < NS)
        v, grad_s = tl.load(scores + tile, inside, 0.0), tl.load(grad + tile, inside, 0.0)
        peak = tl.load(normalisers + 2 * node, live, 0.0)[:, None]
        total = tl.load(normalisers + 2 * node + 1, live, 1.0)[:, None]
        mean = tl.load(expected + node, live, 0.0)[:, None]  # Σ p_ij ∂L/∂p_ij
        grad_v = tl.zeros([NODES, WIDTH], tl.float32)
        for i in range(NF):
            logits, u, a_i, b_i = _logits(i, scores + row, v, a, b, live, NS, WIDTH)
            p, grad_f = tl.exp(logits - peak) / total, tl.load(grad + row + i, live, 0.0)[:, None]
            grad_logits = p * (a_i * grad_f + b_i * grad_s - mean)
            tl.store(grad_scores + row + i, tl.sum(grad_logits * a_i, 1), live)
            grad_v += grad_logits * b_i
            at_a, at_b = own_sums + i * NS, own_sums + (NF + i) * NS
            tl.store(at_a, tl.load(at_a, j < NS) + tl.sum(grad_logits * u + p * grad_f, 0), j < NS)
            tl.store(at_b, tl.load(at_b, j < NS) + tl.sum(grad_logits * v + p * grad_s, 0), j < NS)
        tl.store(grad_scores + tile, grad_v, inside)
        tl.debug_barrier()  # the next nodes read these sums
        first += tl.num_programs(0) * NODES


def sizes(a: Tensor) -> dict[str, int]:
    width = triton.next_power_of_2(a.shape[1])
    return {"NF": a.shape[0], "NS": a.shape[1], "WIDTH": width, "NODES": min(TILE // width, 128)}


def forward(scores: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """As `token_kernel.forward`, on contiguous fp32 tensors."""
    shares, normalisers, shape = torch.empty_like(scores), scores.new_empty(len(scores), 2), sizes(a)
    programs = triton.cdiv(len(scores), shape["NODES"])
    forward_kernel[(programs,)](scores, a, b, shares, normalisers, len(scores), **shape)
    return shares, normalisers


def backward(
    scores: Tensor, a: Tensor, b: Tensor, shares: Tensor, normalisers: Tensor, grad: Tensor
) -> tuple[Tensor, ...]:
    grad_scores, shape = torch.empty_like(scores), sizes(a)
    programs = min(triton.cdiv(len(scores), shape["NODES"]), MOST_PROGRAMS, MOST_PARTIAL_SUMS // a.numel())
    grad_ab, expected = a.new_zeros(programs, 2, *a.shape), (grad * shares).sum(1)
    backward_kernel[(programs,)](
        scores, a, b, normalisers, expected, grad, grad_scores, grad_ab, len(scores), **shape
    )
    return grad_scores, *grad_ab.sum(0)
