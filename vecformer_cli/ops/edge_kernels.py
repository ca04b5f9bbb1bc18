"""The numba kernels behind `sparse.entry_dots` and `edge_softmax.edge_softmax`, which state the mathematics.

Each takes a range of rows: `starts` has their first entries, and one more. They check no index, so edges
must be checked where they enter.
"""

import numpy as np

from vecformer_cli.ops.jit import kernel
from vecformer_cli.ops.scalars import exp, widen

_ZERO = np.float32(0)


@kernel
def dots(
    starts: np.ndarray, columns: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    width = left.shape[1]
    for row in range(len(left)):
        own, entry, end = left[row], starts[row], starts[row + 1]
        while entry < end:  # four at a time, so that their rows are fetched together
            last = end - 1
            a, b = right[columns[entry]], right[columns[min(entry + 1, last)]]
            c, d = right[columns[min(entry + 2, last)]], right[columns[min(entry + 3, last)]]
            on_a = on_b = on_c = on_d = _ZERO
            for k in range(width):
                value = widen(own[k])
                on_a += value * widen(a[k])
                on_b += value * widen(b[k])
                on_c += value * widen(c[k])
                on_d += value * widen(d[k])
            out[entry], out[min(entry + 1, last)] = on_a, on_b
            out[min(entry + 2, last)], out[min(entry + 3, last)] = on_c, on_d
            entry += 4


@kernel
def softmax(
    starts: np.ndarray,
    columns: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    slope: np.float32,
    out: np.ndarray,
) -> None:
    """`out` holds each entry's own score at first."""
    for row in range(len(target)):
        scores, senders = out[starts[row] : starts[row + 1]], columns[starts[row] : starts[row + 1]]
        peak = np.float32(-np.inf)
        for entry in range(len(scores)):
            both = source[senders[entry]] + target[row]
            scores[entry] += max(both, slope * both)
            peak = max(peak, scores[entry])
        for entry in range(len(scores)):
            scores[entry] -= peak
    scores = out[starts[0] : starts[-1]]
    for entry in range(len(scores)):
        scores[entry] = exp(scores[entry])
    for row in range(len(target)):
        weights, total = out[starts[row] : starts[row + 1]], _ZERO
        for entry in range(len(weights)):
            total += weights[entry]
        for entry in range(len(weights)):
            weights[entry] /= total


@kernel
def softmax_backward(
    starts: np.ndarray,
    columns: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    slope: np.float32,
    weights: np.ndarray,
    grad: np.ndarray,
    grad_scores: np.ndarray,
    grad_target: np.ndarray,
) -> np.ndarray:
    """Returns these rows' part of the gradient of `source`."""
    grad_source = np.zeros_like(source)
    for row in range(len(target)):
        expected = of_target = _ZERO
        for entry in range(starts[row], starts[row + 1]):
            expected += weights[entry] * grad[entry]
        for entry in range(starts[row], starts[row + 1]):
            grad_scores[entry] = of_score = weights[entry] * (grad[entry] - expected)
            of_both = of_score * max(slope, np.float32(source[columns[entry]] + target[row] > 0))
            grad_source[columns[entry]] += of_both
            of_target += of_both
        grad_target[row] = of_target
    return grad_source
