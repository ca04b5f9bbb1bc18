"""Two-sided Wilcoxon rank-sum tests of every group against group 0, with one sort per gene.

The normal approximation has tie and continuity corrections, and `tails` mends it where it is unsafe.
For n₁ cells against n₂ controls, n = n₁ + n₂:

    U = Σ_cells (controls below it + ½ controls equal to it),   T = Σ_ties (t³ − t)
    z = (|U − n₁n₂/2| − ½) / √(n₁n₂/12 · (n + 1 − T / (n (n − 1))))

Each non-zero value becomes the key `value << 32 | group`. Positive floats sort as their bits do, so in the
sorted keys ties are adjacent, controls first. The zeros are one tie, which needs only counting.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from scipy.special import ndtr

from vecformer_cli.plugin import kernel
from vecformer_vcc.by_gene import Piece
from vecformer_vcc.cells import Groups
from vecformer_vcc.tails import SMALLEST_Z, unsafe_tail

_HALF = np.uint64(32)


def rank_sum_tests(
    pieces: Iterable[Piece], starts: np.ndarray, groups: Groups, is_float32: bool, calibrated: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The p-values (genes × groups from 1) and the means (genes × groups) of the genes at `starts`."""
    keys, sums = np.empty(starts[-1], np.uint64), np.zeros((len(starts) - 1, len(groups.sizes)))
    exact, next_place = None if is_float32 else np.empty(len(keys)), starts.copy()
    for values, cells, piece_starts in pieces:
        bits = values.astype(np.float32, copy=False).view(np.uint32)
        _pack(values, bits, cells, piece_starts, groups.of_cell, next_place, keys, exact, sums)
    for start, stop in pairwise(starts.tolist()):
        if exact is not None:
            _rank_exactly(keys[start:stop], exact[start:stop], exact[start:stop].argsort())
        keys[start:stop].sort()
    z, tails = _z_scores(keys, starts, groups.sizes, SMALLEST_Z if calibrated else np.inf)
    return np.minimum(2 * np.fmax(ndtr(-z), tails), 1), sums / groups.sizes


@kernel
def _pack(
    values: np.ndarray,
    bits: np.ndarray,
    cells: np.ndarray,
    starts: np.ndarray,
    group_of_cell: np.ndarray,
    next_place: np.ndarray,
    keys: np.ndarray,
    exact: np.ndarray | None,
    sums: np.ndarray,
) -> None:
    for gene in range(len(starts) - 1):
        place, own_sums = np.uint64(next_place[gene]), sums[gene]
        for entry in range(np.uint64(starts[gene]), np.uint64(starts[gene + 1])):
            group = np.uint64(group_of_cell[np.uint32(cells[entry])])
            keys[place] = np.uint64(bits[entry]) << _HALF | group
            if exact is not None:
                exact[place] = values[entry]
            own_sums[group] += values[entry]
            place += np.uint64(1)
        next_place[gene] = place


@kernel
def _rank_exactly(keys: np.ndarray, values: np.ndarray, order: np.ndarray) -> None:
    """Puts ranks in the place of the values' bits: rounded to float32, distinct values could tie."""
    rank, last = np.uint64(0), 0.0
    for entry in order:
        rank += np.uint64(values[entry] != last)
        last = values[entry]
        keys[entry] = rank << _HALF | np.uint64(np.uint32(keys[entry]))


@kernel
def _z_scores(
    keys: np.ndarray, starts: np.ndarray, sizes: np.ndarray, smallest_z: float
) -> tuple[np.ndarray, np.ndarray]:
    """Also the better tails of those above `smallest_z` that need one."""
    z = np.zeros((len(starts) - 1, len(sizes) - 1))
    tails, cells = np.zeros_like(z), sizes.sum()
    tally = np.empty((len(sizes), 3), np.int64)  # per group: its non-zero values, 2U among them, and T/3
    for gene in range(len(z)):
        tally[:] = 0
        last_key = np.uint64(0)
        controls = below = tied = 0  # controls so far; those under this value; the size of this tie so far
        own = keys[starts[gene] : starts[gene + 1]]
        if len(own) == cells:  # no zeros, as after log(x + 2): the lowest tie takes their place
            own = own[np.searchsorted(own, (own[0] >> _HALF) + np.uint64(1) << _HALF) :]
        for key in own:
            owner = np.uint32(key)
            # Products in place of branches, which ties would make unpredictable.
            below += (controls - below) * (key >> _HALF != last_key >> _HALF)
            tied = controls - below + (tied + 1 - controls + below) * (key == last_key)
            tally[owner, 0] += 1
            tally[owner, 1] += controls + below
            tally[owner, 2] += tied * (tied + 1)  # what t³ − t gains with one more member, over 3
            controls += owner == 0
            last_key = key
        n2 = float(sizes[0])
        control_zeros = n2 - controls
        for group in range(1, len(sizes)):
            n1, nonzero = float(sizes[group]), tally[group, 0]
            n, zeros = n1 + n2, n1 - nonzero + control_zeros
            u = tally[group, 1] / 2 + control_zeros * (n1 + nonzero) / 2
            nonzero_ties = 3.0 * (tally[0, 2] + tally[group, 2])
            ties = nonzero_ties + (zeros - 1) * zeros * (zeros + 1)
            variance = n1 * n2 / 12 * (n + 1 - ties / (n * (n - 1)))
            distance = abs(u - n1 * n2 / 2) - 0.5
            if distance > 0:  # never for a constant gene, so its p is 1
                z[gene, group - 1] = distance / np.sqrt(variance)
            if z[gene, group - 1] > smallest_z:
                m, higher = n - zeros, n1 if u > n1 * n2 / 2 else n2
                spread = max((m - 1) * m * (m + 1) - nonzero_ties, 0) / (12 * m)
                tails[gene, group - 1] = unsafe_tail(n, m, spread, higher, distance + 0.5, z[gene, group - 1])
    return z, tails
