"""What the training perturbations say of each gene, and the simple rules that follow from it.

Each figure is one vector, the same for every perturbation. Leaving a training perturbation out of its own
vector would give its labels away: of two values that a gene can then have, the lower means a call.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

LARGEST_Z = 10  # so that one strong perturbation does not decide a gene's mean
PSEUDO_TESTS = 4
FIRST = 1.0  # how far a target's logit is put above every other gene's


class History(NamedTuple):
    frequency: np.ndarray  # how often each gene was called, smoothed towards the mean of all
    evidence: np.ndarray  # the mean |z| of its tests, where it was not the target


def strength(p_value: np.ndarray) -> np.ndarray:
    """|z|, which grades what a call only states."""
    return np.minimum(-ndtri(p_value / 2), LARGEST_Z)


def smoothed_frequency(calls_per_gene: np.ndarray, perturbations: int) -> np.ndarray:
    overall = (calls_per_gene.sum() + 0.5) / (perturbations * len(calls_per_gene) + 1)
    return (calls_per_gene + overall) / (perturbations + 1)


def history_of(called: np.ndarray, z: np.ndarray, is_target: np.ndarray, expression: np.ndarray) -> History:
    """The first three are training perturbations × genes. `expression` is the controls' mean."""
    tests = (~is_target).sum(0)
    seen = (z * ~is_target).sum(0) / tests.clip(min=1)
    # Tests have more power on genes that are expressed more, so few tests are shrunk towards that order.
    expected = seen.mean() + seen.std() * (expression - expression.mean()) / (expression.std() or 1)
    evidence = (tests * seen + PSEUDO_TESTS * expected) / (tests + PSEUDO_TESTS)
    return History(smoothed_frequency(called.sum(0), len(called)), evidence)


def target_first(logits: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    """Targets are ranked first, and called."""
    return np.where(is_target, logits.max(initial=0) + FIRST, logits)


def rule_logits(rule: str, orders: dict[str, np.ndarray], is_target: np.ndarray) -> np.ndarray:
    """Shaped as `is_target`. A rule is named after one of the `orders`, which hold a logit per gene."""
    if rule.startswith("target-then-"):
        return target_first(orders[rule.removeprefix("target-then-")], is_target)
    return np.broadcast_to(-1.0 if rule == "random" else orders[rule], is_target.shape)
