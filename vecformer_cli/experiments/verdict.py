"""Which model wins, and how sure that is."""

from collections.abc import Mapping, Sequence
from math import isclose
from statistics import mean, variance

from scipy.special import stdtrit

from vecformer_cli.models.budget import spell_budget
from vecformer_cli.training.result import Entry


def paired_interval(differences: Sequence[float], overlap: float) -> tuple[float, float] | None:
    """The 95% interval of the mean difference, by the corrected resampled t of Nadeau and Bengio (2003).

    Random splits of one dataset share rows, so their differences are correlated, and the variance of the
    mean is (1/n + overlap) σ², where `overlap` is test rows over training rows. With 0 it is the paired t.
    """
    n = len(differences)
    # Differences that are all equal give no estimate of their spread.
    if n < 2 or variance(differences) < 1e-18:
        return None
    half = float(stdtrit(n - 1, 0.975)) * ((1 / n + overlap) * variance(differences)) ** 0.5
    return mean(differences) - half, mean(differences) + half


def judge(entries: Sequence[Entry], *, higher_is_better: bool, overlap: float) -> str:
    """Fill in the entries' differences from the leader, and return the verdict. They share one budget.

    The leader is chosen on validation. It wins only if it beats every other model on test, and since
    all the intervals must agree, they need no correction for their number.
    """
    budget = entries[0].budget
    where = f"At {spell_budget(budget)} parameters" if budget else "At each model's own size"
    finished, sign = [entry for entry in entries if not entry.error], 1 if higher_is_better else -1
    if not finished:
        return f"{where} there is no clear winner: no model finished."
    leader = max(finished, key=lambda entry: sign * mean(entry.valid_scores))
    leader.leader = True
    unbeaten, better = [], []
    for entry in finished:
        if entry is leader:
            continue
        differences = [own - other for own, other in zip(entry.scores, leader.scores, strict=True)]
        entry.difference, entry.interval = mean(differences), paired_interval(differences, overlap)
        if entry.interval and all(sign * end > 0 for end in entry.interval):
            better.append(entry.name)
        elif not (entry.interval and all(sign * end < 0 for end in entry.interval)):
            unbeaten.append(entry.name)
    no_winner = f"{where} there is no clear winner: {leader.name}"
    if len(finished) == 1:
        return f"{no_winner} is the only model with a score."
    is_tied = sum(isclose(mean(entry.valid_scores), mean(leader.valid_scores)) for entry in finished) > 1
    leads = f"{'shares the lead' if is_tied else 'leads'} on validation"
    if len(leader.scores) == 1:
        return f"{no_winner} {leads}, but one seed gives no interval."
    if better:
        return f"{no_winner} {leads}, but on test it loses to {_listed(better)}."
    if unbeaten:
        return f"{no_winner} {leads}, but on test it cannot be told from {_listed(unbeaten)}."
    return f"{where} {leader.name} wins: it {leads} and beats every other scored model on test."


def against_rules(
    models: Mapping[str, float], rules: Mapping[str, float], score: str, *, higher_is_better: bool
) -> str:
    """Which models fail to beat which simple rules, on the face of their scores."""
    sign = 1 if higher_is_better else -1
    losers: dict[tuple[str, ...], list[str]] = {}
    for model, own in models.items():
        unbeaten = tuple(rule for rule, other in rules.items() if sign * (own - other) < 1e-9)
        lead = min(sign * (own - other) for other in rules.values())
        losers.setdefault(unbeaten, []).append(model if unbeaten else f"{model} (by {lead:.4f})")
    clauses = [
        f"{_listed(names)} {'do' if len(names) > 1 else 'does'} not beat {_listed(unbeaten, 'or')}"
        if unbeaten
        else f"{_listed(names)} {'are' if len(names) > 1 else 'is'} ahead of every simple rule"
        for unbeaten, names in losers.items()
    ]
    return f"In {score}, {'; '.join(clauses)}."


def _listed(names: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(names[:-1]), names[-1])))
