"""Which model wins, and how sure that is."""

from collections.abc import Iterable, Iterator, Sequence
from math import isclose
from statistics import mean, variance

from scipy.special import stdtrit

from vecformer_cli.runs.notes import TIE, against_baseline, against_rules, figure, listed
from vecformer_cli.runs.results import Entry
from vecformer_cli.settings.budget import spell_budget

_INTERVALS = {
    "single": "One seed gives no interval.",
    "fixed": "The seeds share one split, so its 95% interval covers training noise only.",
    "few": "Its 95% interval covers the choice of labels and training noise, on this data alone.",
    "random": "Its 95% interval allows for the overlap of random splits (Nadeau and Bengio, 2003).",
}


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
        return f"{no_winner} {leads}, but on test it loses to {listed(better)}."
    if unbeaten:
        return f"{no_winner} {leads}, but on test it cannot be told from {listed(unbeaten)}."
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
                f"{no_winner} {beats}, but on {split} its {figure(own)} does not beat {listed(ahead, 'or')}."
            )
    verdict = f"{where} {leader.name} wins: it {beats}."
    if further := [f"{figure(own)} on {split}" for split, own in leader.held_out.items()]:
        verdict += f" It scores {figure(mean(leader.scores))} there, and {listed(further)}."
    return verdict


def verdicts(
    models: list[Entry],
    rules: list[Entry],
    baselines: list[Entry],
    metric: str,
    *,
    higher_is_better: bool,
    overlap: float,
) -> Iterator[str]:
    """At one budget: who wins, and who fails to beat the baseline or the rules."""
    yield judge(models + rules, higher_is_better=higher_is_better, overlap=overlap, baselines=baselines)
    scores, constants = (
        {entry.name: {"test": entry.mean, **entry.held_out} for entry in side if entry.mean is not None}
        for side in (models, baselines)
    )
    for name, own in constants.items():
        yield against_baseline(scores, name, own, f"mean {metric}", higher_is_better=higher_is_better)
    if scores and rules:
        means = [{each.name: mean(each.scores) for each in side if each.scores} for side in (models, rules)]
        yield against_rules(means[0], means[1], f"mean test {metric}", higher_is_better=higher_is_better)


def describe_method(
    metric: str, is_higher: bool, splits: str, trials: int, folds: int, baselines: Iterable[str]
) -> str:
    return (
        f"Scores are {metric}, {'higher' if is_higher else 'lower'} is better, as mean ± sd over the seeds. "
        "The leader is the best on validation, and each difference from it is on test, paired by seed. "
        + _INTERVALS[splits]
        + f" Each run had {trials} trials of tuning, on its own validation rows." * bool(trials)
        + f" Each seed tests one of {folds} folds." * bool(folds)
        + "".join(f" The {name} is a baseline: it gives every row the same answer." for name in baselines)
    )
