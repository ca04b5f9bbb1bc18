"""Scores of one perturbation's predicted genes against its true set T. Arrays have one entry per gene."""

from collections.abc import Callable, Iterable
from statistics import mean
from typing import NamedTuple

import numpy as np


class Guess(NamedTuple):
    truth: np.ndarray  # in T
    rank_score: np.ndarray  # higher is earlier; −inf for a gene that is not ranked
    called: np.ndarray  # predicted to be in T
    is_target: np.ndarray

    def without_target(self) -> "Guess":
        return Guess(*(values[~self.is_target] for values in self))


def des(guess: Guess) -> float:
    """The share of T among the first |T| genes, and 0 if T is empty.

    Genes that tie at the cut count as a random draw would on average, so their order decides nothing.
    """
    truth, score = guess.truth, guess.rank_score
    if not (size := int(truth.sum())):
        return 0.0
    cut = np.partition(score, -size)[-size]
    above = score > cut
    drawn = 0 if cut == -np.inf else (size - above.sum()) * truth[score == cut].mean()
    return float(truth[above].sum() + drawn) / size


def des_without_target(guess: Guess) -> float:
    return des(guess.without_target())


def des_at_threshold(guess: Guess) -> float:
    return des(guess._replace(rank_score=np.where(guess.called, guess.rank_score, -np.inf)))


def jaccard(guess: Guess) -> float:
    """Without the target, and 1 if both sets are empty, as in the 2026 challenge."""
    truth, _, called, _ = guess.without_target()
    either = (truth | called).sum()
    return float((truth & called).sum() / either) if either else 1.0


def average_precision(guess: Guess) -> float | None:
    """The mean over T of the precision at each one's score. scikit-learn's, without its slow checks."""
    if not 0 < guess.truth.sum() < len(guess.truth):
        return None
    every, true = np.sort(guess.rank_score), np.sort(guess.rank_score[guess.truth])
    return float(np.mean((len(true) - true.searchsorted(true)) / (len(every) - every.searchsorted(true))))


Score = Callable[[Guess], float | None]
SCORES: dict[str, Score] = {
    score.__name__: score for score in (des, des_without_target, des_at_threshold, jaccard, average_precision)
}


def mean_defined(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return mean(defined) if defined else None
