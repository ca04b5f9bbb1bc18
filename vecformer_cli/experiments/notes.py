"""What a reader must know so as not to misread the scores of a run, a tuning or a comparison."""

from collections.abc import Sequence

from vecformer_cli.core import Task, one_line
from vecformer_cli.experiments.plan import Plan


def positive_class(task: Task) -> str | None:
    return task.outputs[task.positive] if task.kind == "binary" else None


def epoch_limit(plan: Plan) -> int:
    """Of the last stage. A fixed rule has none."""
    return next((stage.epochs for stage in reversed(plan.stages.values())), 0)


def is_still_improving(best_epoch: int, epochs: int, limit: int) -> bool:
    """Whether the limit ended training, with the best epoch in the last tenth."""
    return 0 < limit <= epochs and epochs - best_epoch <= limit // 10


def notes_on(task: Task, folds: int, seeds: Sequence[int], improving: str, limit: int) -> list[str]:
    """`improving` names what the epoch limit cut short, if anything."""
    notes = []
    if (positive := positive_class(task)) is not None:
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
