"""The numba kernel behind `packed_attention.attend` for short sequences, which pads nothing.

It takes one sequence and head at a time. The weights are not stored: the backward pass recomputes them.
Each kernel takes a range of sequences, as their first query rows and first key rows and one more of each.
"""

from typing import Any

import numpy as np

from vecformer_cli.ops.jit import kernel
from vecformer_cli.ops.scalars import exp, kept, narrow, widen

LONGEST = 256  # keys in a sequence. The weights of one head then stay in the cache.


@kernel
def _load(rows: np.ndarray, head: int, width: int) -> np.ndarray:
    block = np.empty((len(rows), width), np.float32)
    for row in range(len(rows)):
        source, target = rows[row, head * width :], block[row]
        for column in range(width):
            target[column] = widen(source[column])
    return block


@kernel
def _store(rows: np.ndarray, head: int, block: np.ndarray) -> None:
    for row in range(len(rows)):
        source, target = block[row], rows[row, head * block.shape[1] :]
        for column in range(len(source)):
            target[column] = narrow(source[column], target)


@kernel
def _weights(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    """keys × queries, so that each softmax runs down a column and the loops run along rows."""
    weights = k @ q.T
    peaks, totals = weights[0].copy(), np.zeros(len(q), np.float32)
    for j in range(len(k)):
        for i in range(len(q)):
            peaks[i] = weights[j, i] if weights[j, i] > peaks[i] else peaks[i]
    for j in range(len(k)):
        for i in range(len(q)):
            weights[j, i] -= peaks[i]
    flat, scale = weights.reshape(-1), np.float32(q.shape[1] ** -0.5)
    for place in range(len(flat)):
        flat[place] = exp(flat[place] * scale)
    for j in range(len(k)):
        for i in range(len(q)):
            totals[i] += weights[j, i]
    for i in range(len(q)):
        totals[i] = 1 / totals[i]
    for j in range(len(k)):
        for i in range(len(q)):
            weights[j, i] *= totals[i]
    return weights


@kernel
def _first_place(first_query: int, heads: int, head: int, weights: np.ndarray) -> int:
    """Where these weights start in dropout's stream. Both passes must agree, and no two blocks overlap."""
    return first_query * heads * LONGEST + head * weights.size


@kernel
def _dropped(weights: np.ndarray, first_place: int, key: Any) -> np.ndarray:
    out = np.empty_like(weights)
    source, target = weights.reshape(-1), out.reshape(-1)
    for place in range(len(source)):
        target[place] = source[place] * kept(first_place + place, key)
    return out


@kernel
def forward(
    queries: np.ndarray,
    keys: np.ndarray,
    heads: int,
    key: Any,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    out: np.ndarray,
) -> None:
    width = q.shape[1] // heads
    for sequence in range(len(keys) - 1):
        own, all_ = slice(queries[sequence], queries[sequence + 1]), slice(keys[sequence], keys[sequence + 1])
        for head in range(heads):
            weights = _weights(_load(q[own], head, width), _load(k[all_], head, width))
            first_place = _first_place(own.start, heads, head, weights)
            _store(out[own], head, _dropped(weights, first_place, key).T @ _load(v[all_], head, width))


@kernel
def backward(
    queries: np.ndarray,
    keys: np.ndarray,
    heads: int,
    key: Any,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    grad: np.ndarray,
    grad_q: np.ndarray,
    grad_k: np.ndarray,
    grad_v: np.ndarray,
) -> None:
    width = q.shape[1] // heads
    for sequence in range(len(keys) - 1):
        own, all_ = slice(queries[sequence], queries[sequence + 1]), slice(keys[sequence], keys[sequence + 1])
        for head in range(heads):
            own_q, own_k = _load(q[own], head, width), _load(k[all_], head, width)
            weights, upstream = _weights(own_q, own_k), _load(grad[own], head, width)
            first_place = _first_place(own.start, heads, head, weights)
            _store(grad_v[all_], head, _dropped(weights, first_place, key) @ upstream)
            of_scores = _dropped(_load(v[all_], head, width) @ upstream.T, first_place, key)
            expected, scale = np.zeros(len(own_q), np.float32), np.float32(width**-0.5)
            for j in range(len(own_k)):
                for i in range(len(own_q)):
                    expected[i] += weights[j, i] * of_scores[j, i]
            for j in range(len(own_k)):
                for i in range(len(own_q)):
                    of_scores[j, i] = scale * weights[j, i] * (of_scores[j, i] - expected[i])
            _store(grad_q[own], head, of_scores.T @ own_k)
            _store(grad_k[all_], head, of_scores @ own_q)
