"""The numba kernel behind `token_attention.token_shares`, which states the mathematics.

Nodes are taken LANES at a time and transposed, so that every inner loop runs across nodes and becomes
vector code. The weights p_ij are never stored: the backward pass recomputes them.
"""

import numpy as np
from numpy.typing import NDArray

from vecformer_cli.ops.jit import kernel
from vecformer_cli.ops.scalars import exp
from vecformer_cli.ops.threads import in_threads

Array = NDArray[np.float32]

LANES = 128
_ZERO = np.float32(0)


@kernel
def _load(block: Array, rows: Array) -> None:
    """block = rowsᵀ, with zeros in the spare lanes."""
    if len(rows) < LANES:
        block[:] = 0
    for lane in range(len(rows)):
        for k in range(len(block)):
            block[k, lane] = rows[lane, k]


@kernel
def _store(rows: Array, block: Array) -> None:
    for lane in range(len(rows)):
        for k in range(len(block)):
            rows[lane, k] = block[k, lane]


@kernel
def _forward(scores: Array, a: Array, b: Array, shares: Array, normalisers: Array) -> None:
    nf, ns = a.shape
    uv, out = np.empty((nf + ns, LANES), np.float32), np.empty((nf + ns, LANES), np.float32)
    stats = np.empty((2, LANES), np.float32)
    peak, total = stats[0], stats[1]
    for start in range(0, len(scores), LANES):
        nodes = slice(start, start + LANES)
        _load(uv, scores[nodes])
        peak[:], total[:], out[:] = -np.inf, 0, 0
        for i in range(nf):
            for j in range(ns):
                u, v, a_ij, b_ij = uv[i], uv[nf + j], a[i, j], b[i, j]
                for lane in range(LANES):
                    logit = a_ij * u[lane] + b_ij * v[lane]
                    peak[lane] = logit if logit > peak[lane] else peak[lane]
        for i in range(nf):
            for j in range(ns):
                u, v, a_ij, b_ij = uv[i], uv[nf + j], a[i, j], b[i, j]
                f_share, s_share = out[i], out[nf + j]
                for lane in range(LANES):
                    weight = exp(a_ij * u[lane] + b_ij * v[lane] - peak[lane])
                    total[lane] += weight
                    f_share[lane] += weight * a_ij
                    s_share[lane] += weight * b_ij
        for k in range(nf + ns):
            for lane in range(LANES):
                out[k, lane] /= total[lane]
        _store(shares[nodes], out)
        # Kept apart, since a log-sum-exp would round the total away when the peak is large.
        _store(normalisers[nodes], stats)


@kernel
def _backward(
    scores: Array, a: Array, b: Array, shares: Array, normalisers: Array, grad: Array, grad_scores: Array
) -> NDArray[np.float64]:
    nf, ns = a.shape
    uv, upstream = np.empty((nf + ns, LANES), np.float32), np.empty((nf + ns, LANES), np.float32)
    out = np.empty((nf + ns, LANES), np.float32)
    stats, expected = np.empty((2, LANES), np.float32), np.empty(LANES, np.float32)
    peak, total = stats[0], stats[1]
    grad_ab = np.zeros((2, nf, ns))
    for start in range(0, len(scores), LANES):
        nodes = slice(start, start + LANES)
        _load(uv, scores[nodes])
        _load(upstream, grad[nodes])
        _load(stats, normalisers[nodes])
        _load(out, shares[nodes])
        total[len(scores[nodes]) :] = 1
        # Dividing the upstream gradient by the total here saves dividing every weight below.
        expected[:] = 0
        for k in range(nf + ns):
            for lane in range(LANES):
                upstream[k, lane] /= total[lane]
                expected[lane] += upstream[k, lane] * out[k, lane]  # Σ p_ij ∂L/∂p_ij
        out[:] = 0
        for i in range(nf):
            for j in range(ns):
                u, v, a_ij, b_ij = uv[i], uv[nf + j], a[i, j], b[i, j]
                grad_f, grad_s, grad_u, grad_v = upstream[i], upstream[nf + j], out[i], out[nf + j]
                grad_a = grad_b = _ZERO
                for lane in range(LANES):
                    weight = exp(a_ij * u[lane] + b_ij * v[lane] - peak[lane])
                    grad_logit = weight * (a_ij * grad_f[lane] + b_ij * grad_s[lane] - expected[lane])
                    grad_a += grad_logit * u[lane] + weight * grad_f[lane]
                    grad_b += grad_logit * v[lane] + weight * grad_s[lane]
                    grad_u[lane] += grad_logit * a_ij
                    grad_v[lane] += grad_logit * b_ij
                grad_ab[0, i, j] += grad_a
                grad_ab[1, i, j] += grad_b
        _store(grad_scores[nodes], out)
    return grad_ab


def forward(scores: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """The shares, and for `backward` each node's largest logit and sum of weights."""
    shares, normalisers = np.empty_like(scores), np.empty((len(scores), 2), np.float32)
    in_threads(lambda n: _forward(scores[n], a, b, shares[n], normalisers[n]), len(scores), LANES)
    return shares, normalisers


def backward(
    scores: Array, a: Array, b: Array, shares: Array, normalisers: Array, grad: Array
) -> tuple[Array, Array, Array]:
    """The gradients of scores, a and b, given that of the shares."""
    grad_scores = np.empty_like(scores)
    partial_sums = in_threads(
        lambda n: _backward(scores[n], a, b, shares[n], normalisers[n], grad[n], grad_scores[n]),
        len(scores),
        LANES,
    )
    grad_a, grad_b = np.sum(partial_sums, 0).astype(np.float32)
    return grad_scores, grad_a, grad_b
