"""Which model wins, and how sure that is."""

from collections.abc import Mapping, Sequence
from math import isclose
from statistics import mean, variance

from scipy.special import stdtrit

from vecformer_cli.models.budget import spell_budget
from vecformer_cli.reports.scores import figure
from vecformer_cli.training.result import Entry

TIE = 1e-9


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


def judge(
    entries: Sequence[Entry], *, higher_is_better: bool, overlap: float, baselines: Sequence[Entry] = ()
) -> str:
    """Fill in the entries' differences from the leader, and return the verdict. They share one budget.

    The leader is chosen on validation. It wins only if it beats every other model and the baseline on test,
    and since all the intervals must agree, they need no correction for their number. On each further split,
    no model's mean may be ahead of its own, and the baseline's must be behind.
    """
    budget = entries[0].budget
    where = f"At {spell_budget(budget)} parameters" if budget else "At each model's own size"
    finished, sign = [entry for entry in entries if not entry.error], 1 if higher_is_better else -1
    if not finished:
        return f"{where} there is no clear winner: no model finished."
    leader = max(finished, key=lambda entry: sign * mean(entry.valid_scores))
    leader.leader = True
    unbeaten, better = [], []
    for entry in [*finished, *baselines]:
        if entry is leader:
            continue
        differences = [own - other for own, other in zip(entry.scores, leader.scores, strict=True)]
        entry.difference, entry.interval = mean(differences), paired_interval(differences, overlap)
        name, ends = entry.name, entry.interval or (0, 0)
        if entry in baselines:  # it has no noise of its own, so equal differences from it are real
            name, ends = f"the {name}", entry.interval or (entry.difference, entry.difference)
        if all(sign * end > TIE for end in ends):
            better.append(name)
        elif not all(sign * end < -TIE for end in ends):
            unbeaten.append(name)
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
    beats = f"{leads} and beats every other scored model on test"
    for split, own in leader.held_out.items():
        ahead = [
            f"{'the ' * (entry in baselines)}{entry.name} ({figure(other)})"
            for entry in [*finished, *baselines]
            if (other := entry.held_out.get(split)) is not None
            and sign * (other - own) > (-TIE if entry in baselines else TIE)
        ]
        if ahead:
            return (
                f"{no_winner} {beats}, but on {split} its {figure(own)} does not beat {_listed(ahead, 'or')}."
            )
    verdict = f"{where} {leader.name} wins: it {beats}."
    if further := [f"{figure(own)} on {split}" for split, own in leader.held_out.items()]:
        verdict += f" It scores {figure(mean(leader.scores))} there, and {_listed(further)}."
    return verdict


def against_baseline(
    models: Mapping[str, Mapping[str, float]],
    name: str,
    baseline: Mapping[str, float],
    score: str,
    *,
    higher_is_better: bool,
) -> str:
    """On which splits which models fail to beat a constant answer. Nothing, if all beat it everywhere."""
    sign, clauses = 1 if higher_is_better else -1, []
    for split, other in baseline.items():
        losers = [
            model for model, own in models.items() if split in own and sign * (own[split] - other) < TIE
        ]
        if losers:
            who = "no model beats" if len(losers) == len(models) > 1 else _fail_to_beat(losers)
            clauses.append(f"On {split}, {who} the {name}, whose {score} is {figure(other)}.")
    return " ".join(clauses)


def against_rules(
    models: Mapping[str, float], rules: Mapping[str, float], score: str, *, higher_is_better: bool
) -> str:
    """Which models fail to beat which simple rules, on the face of their scores."""
    sign = 1 if higher_is_better else -1
    losers: dict[tuple[str, ...], list[str]] = {}
    for model, own in models.items():
        unbeaten = tuple(rule for rule, other in rules.items() if sign * (own - other) < TIE)
        lead = min(sign * (own - other) for other in rules.values())
        losers.setdefault(unbeaten, []).append(model if unbeaten else f"{model} (by {lead:.4f})")
    clauses = [
        f"{_fail_to_beat(names)} {_listed(unbeaten, 'or')}"
        if unbeaten
        else f"{_listed(names)} {'are' if len(names) > 1 else 'is'} ahead of every simple rule"
        for unbeaten, names in losers.items()
    ]
    return f"In {score}, {'; '.join(clauses)}."


def _fail_to_beat(names: Sequence[str]) -> str:
    return f"{_listed(names)} {'do' if len(names) > 1 else 'does'} not beat"


def _listed(names: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(names[:-1]), names[-1])))
