"""What a reader must know so as not to misread the scores of a run, a tuning or a comparison."""

from collections.abc import Mapping, Sequence

from vecformer_cli.core import Task, one_line

TIE = 1e-9
UNSCORED = (
    "Every label was used for training, so there is no score, and the confidences are not calibrated. For a "
    "cross-validated score, run compare on the same data with --split 5-fold."
)


def form_for(score: float | None) -> str:
    """An error in small units would read as 0.0000."""
    return ".3g" if score and abs(score) < 0.01 else ".4f"


def figure(score: float) -> str:
    return format(score, form_for(score))


def is_still_improving(best_epoch: int, epochs: int, limit: int) -> bool:
    """Whether the limit ended training, with the best epoch in the last tenth."""
    return 0 < limit <= epochs and epochs - best_epoch <= limit // 10


def notes_on(task: Task, folds: int, seeds: Sequence[int], improving: str, limit: int) -> list[str]:
    """`improving` names what the epoch limit cut short, if anything."""
    notes = []
    if (positive := task.positive_class) is not None:
        notes.append(
            f"The positive class is '{one_line(positive)}': a score such as average_precision is of "
            "that class. Train with --positive to choose the other."
        )
    if folds and len(seeds) == 1:
        notes.append(
            f"This is one fold only, fold {seeds[0] % folds + 1} of {folds}. "
            f"For the mean of all, use compare with --split {folds}-fold --seeds {folds}."
        )
    elif len(seeds) < folds:
        notes.append(f"Only {len(seeds)} of {folds} folds were tested. --seeds {folds} tests them all.")
    elif folds and (seeds[0] % folds or len(seeds) % folds):
        notes.append(
            f"These seeds are no whole round of the {folds} folds, so some rows were tested more often than "
            f"others. Make --seed and --seeds multiples of {folds}."
        )
    if improving:
        notes.append(
            f"The validation score of {improving} was still improving at the limit of {limit:,} "
            f"epoch{'s' * (limit > 1)}. To train longer, start anew with more --epochs."
        )
    return notes


def on_unequal_inputs(reads_structure: Mapping[str, bool]) -> list[str]:
    with_more = [model for model, reads in reads_structure.items() if reads]
    if not 0 < len(with_more) < len(reads_structure):
        return []
    return [
        f"Measures of the graph's structure were further inputs of {listed(with_more)}. To give them to "
        "every model, add --set structure=all."
    ]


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
        f"{_fail_to_beat(names)} {listed(unbeaten, 'or')}"
        if unbeaten
        else f"{listed(names)} {'are' if len(names) > 1 else 'is'} ahead of every simple rule"
        for unbeaten, names in losers.items()
    ]
    return f"In {score}, {'; '.join(clauses)}."


def _fail_to_beat(names: Sequence[str]) -> str:
    return f"{listed(names)} {'do' if len(names) > 1 else 'does'} not beat"


def listed(names: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(names[:-1]), names[-1])))
