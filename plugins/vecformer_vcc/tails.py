"""The tail of a rank sum where the normal approximation is unsafe: for genes that few cells express.

With no effect, the side that ranks higher is `drawn` cells taken without replacement from all `cells`.
Counted from the zeros' midrank, a zero scores 0, and the `nonzero` others score `cells / 2` on average,
with the variance `spread`. One tail costs the same however many cells there are, but for a short sum.
"""

from math import erfc, exp, lgamma, log, log1p, pi, sqrt

import numpy as np

from vecformer_cli.plugin import kernel

SMALLEST_Z = 1.959  # the normal p-value of a smaller one is above 0.05
HARMLESS_SKEW = 0.02  # the share of the tail that the normal one may miss
# The non-zero cells' ranks are evenly spread, so Gauss-Legendre nodes, at variance 1, stand for them.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
NODES, WEIGHTS = _NODES * sqrt(3), _WEIGHTS / 2


@kernel
def unsafe_tail(cells: float, nonzero: float, spread: float, drawn: float, excess: float, z: float) -> float:
    """The chance that the rank sum is at least `excess` above its mean, or 0 where the normal one will do."""
    step, share = cells / 2, nonzero / cells
    count = drawn * share + excess / step  # the rank sum, in average non-zero cells
    if _rank_variance(min(count, nonzero), nonzero, spread) < step**2 / 4:
        return _stepped_tail(cells, nonzero, spread, drawn, count)
    second = share * ((1 - share) * step**2 + spread)
    third = share * (1 - share) * step * ((1 - 2 * share) * step**2 + 3 * spread)
    skew = third / second**1.5 * (1 - 2 * drawn / cells) / sqrt(drawn * (1 - drawn / cells))
    if skew * z**3 / 6 < HARMLESS_SKEW:
        return 0.0
    return _saddlepoint_tail(cells, nonzero, sqrt(spread) / step, drawn, count - 0.5 / step)


@kernel
def _rank_variance(count: float, nonzero: float, spread: float) -> float:
    """Of the sum of `count` of the non-zero cells' ranks."""
    return spread * count * (nonzero - count) / max(nonzero - 1, 1)


@kernel
def _log_choose(whole: float, part: float) -> float:
    return lgamma(whole + 1) - lgamma(part + 1) - lgamma(whole - part + 1)


@kernel
def _stepped_tail(cells: float, nonzero: float, spread: float, drawn: float, count: float) -> float:
    """With few non-zero cells the tail falls in a step for each, which no smooth curve follows.

    So it is summed over their number, which is hypergeometric. Given that, the rank sum is close to normal.
    """
    step, zeros, tail = cells / 2, cells - nonzero, 0.0
    tie = sqrt(max(nonzero**2 - 12 * spread, 1))  # the typical one's size, for the continuity correction
    k = max(np.floor(count) - 4, drawn - zeros, 0.0)
    log_chance = _log_choose(nonzero, k) + _log_choose(zeros, drawn - k) - _log_choose(cells, drawn)
    while True:
        lacking, reach = (count - k) * step, k * (nonzero - k) / 2
        if lacking < reach + 0.25:  # midranks are whole or halves
            chance = exp(log_chance)
            sd = sqrt(_rank_variance(k, nonzero, spread))
            tail += chance * (1.0 if lacking < 0.25 - reach else erfc((lacking - tie / 2) / sd / sqrt(2)) / 2)
            if k > count and chance <= 1e-6 * tail:
                return tail
        if k >= min(drawn, nonzero):
            return tail
        log_chance += log((nonzero - k) * (drawn - k) / ((k + 1) * (zeros - drawn + k + 1)))
        k += 1


@kernel
def _saddlepoint_tail(cells: float, nonzero: float, sd: float, drawn: float, count: float) -> float:
    """Lugannani and Rice's formula in Skovgaard's form, for draws without replacement.

    Each cell is drawn with the log odds a + t·score. Newton's method finds the a and t at which the
    expected number and sum of the draws are the observed ones.
    """
    share = drawn / cells
    start = log(share / (1 - share))
    a, t = start, 0.0
    for _ in range(50):
        number = total = aa = at = tt = 0.0
        for node in range(-1, NODES.size):
            size, score = _term(node, cells, nonzero, sd)
            chance = 1 / (1 + exp(-a - t * score))
            variance = size * chance * (1 - chance)
            number, total = number + size * chance, total + size * chance * score
            aa, at, tt = aa + variance, at + variance * score, tt + variance * score**2
        determinant = aa * tt - at**2
        da = (tt * (drawn - number) - at * (count - total)) / determinant
        dt = (aa * (count - total) - at * (drawn - number)) / determinant
        length = max(abs(da), abs(da + dt), abs(dt))
        if length < 1e-7:
            gain = (a - start) * drawn + t * count + cells * log1p(exp(start))
            for node in range(-1, NODES.size):
                size, score = _term(node, cells, nonzero, sd)
                gain -= size * log1p(exp(a + t * score))
            w, u = sqrt(2 * gain), t * sqrt(determinant / (drawn * (1 - share)))
            return erfc(w / sqrt(2)) / 2 + exp(-gain) / sqrt(2 * pi) * (1 / u - 1 / w)
        a, t = a + da / max(length, 1), t + dt / max(length, 1)
    return 0.0  # at the very end of the sum's range, where the normal tail is far too large


@kernel
def _term(node: int, cells: float, nonzero: float, sd: float) -> tuple[float, float]:
    """How many cells have which score. Node -1 is the zeros."""
    return (cells - nonzero, 0.0) if node < 0 else (nonzero * WEIGHTS[node], 1 + sd * NODES[node])
