"""From the label columns to a task and its labels."""

import logging
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd

from vecformer_cli.core import Kind, Task, VecformerError, plain, some_of
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.tables import Table
from vecformer_cli.tables.cells import (
    FALSE,
    MISSING,
    TRUE,
    CellError,
    are_truth_words,
    as_booleans,
    as_finite_numbers,
    as_numbers,
)

log = logging.getLogger(__name__)

MOST_CLASSES = 10_000
MOST_NUMBERED_CLASSES = 50  # more whole numbers than this are a quantity, unless --task says otherwise
FEW_LABELS = 5


def read_labels(nodes: Table, options: TableOptions, task: Task | None) -> tuple[Task, np.ndarray]:
    """`task` is that of a trained run, whose classes are then the only ones."""
    places = [nodes.place(name) for name in options.label]
    if (
        task
        and len(places) > 1
        and sorted(map(plain, task.outputs)) == sorted(plain(nodes.names[place]) for place in places)
    ):
        places = list(map(nodes.place, task.outputs))
    nodes = nodes.with_blanks(options.unlabelled or (), places)
    for place in places:
        if nodes.columns[place].null_count == len(nodes):
            raise VecformerError(
                f"{nodes.source}: '{nodes.names[place]}' is blank in every row. Label some nodes."
            )
    kind = task.kind if task else _kind(nodes, places, options)
    if kind in ("multiclass", "binary"):
        return _classes(nodes, places[0], options, task)
    parse = as_booleans if kind == "multilabel" else as_finite_numbers
    fix = ". Several labels must all be yes or no, or all be numbers" if len(places) > 1 else ""
    y = np.stack([nodes.parsed(place, parse, fix) for place in places], 1)
    names = tuple(nodes.names[place] for place in places)
    if task and len(names) != len(task.outputs):
        raise VecformerError(f"The run predicts {some_of(task.outputs)}. Give --label as many columns.")
    for name, column in zip(names, y.T, strict=True):
        if not task and len(np.unique(column[~np.isnan(column)])) < 2:
            raise VecformerError(
                f"{nodes.source}: '{name}' has one value only, so there is nothing to learn. Check --label."
            )
    what = "yes or no" if kind == "multilabel" else "a quantity (--task classification overrides)"
    log.info("Label %s: %s, known for %s nodes.", some_of(names), what, f"{(~np.isnan(y)).any(1).sum():,}")
    return task or Task(kind, names), y.astype(np.float32) if kind == "multilabel" else y


def _kind(nodes: Table, places: list[int], options: TableOptions) -> Kind:
    if options.task == "regression":
        return "regression"
    if len(places) > 1:
        with suppress(CellError):
            for place in places:
                as_booleans(nodes.columns[place])
            return "multilabel"
        return "multilabel" if options.task == "classification" else "regression"
    if options.task == "classification":
        return "multiclass"
    try:
        numbers = as_numbers(nodes.columns[places[0]])
    except CellError as error:  # a slip among many quantities is then reported as one
        is_quantity = (
            error.share_that_fits > 0.9 and len(nodes.columns[places[0]].unique()) > MOST_NUMBERED_CLASSES
        )
        return "regression" if is_quantity else "multiclass"
    values = np.unique(known := numbers[~np.isnan(numbers)])
    are_few = len(values) <= min(MOST_NUMBERED_CLASSES, max(len(known) / 4, 2))
    return "multiclass" if are_few and (values == values.round()).all() else "regression"


def _meaning(name: str, others: list[str]) -> float | str:
    """Equal for two spellings of a class: 1 and 1.0, Yes and yes, or among truth values yes and TRUE."""
    lowered = unicodedata.normalize("NFKD", name).casefold()
    if others and lowered in FALSE + TRUE:
        return float(lowered in TRUE)
    with suppress(ValueError):
        if (number := float(name)).is_integer() and abs(number) < 2**53:
            return number
    return lowered


def _words_for_no_label(names: list[str], has_blanks: bool, options: TableOptions) -> set[str]:
    if options.unlabelled is not None:
        return set()
    usual = {name for name in names if name.casefold() in MISSING}
    words = [name for name in set(names) - usual if isinstance(_meaning(name, [name]), str)]
    if not words:
        return usual
    # Among words, "none" and "-" are classes, and so is NA among codes such as EU, or beside true blanks.
    meant = {"none", "nat", "-", *(["na"] if has_blanks or all(name.isupper() for name in words) else [])}
    return {name for name in usual if name.casefold() not in meant}


def _classes(nodes: Table, place: int, options: TableOptions, task: Task | None) -> tuple[Task, np.ndarray]:
    codes, distinct = pd.factorize(nodes.text(place).to_pandas())
    column, names, counts = nodes.names[place], list(distinct), np.bincount(codes[codes >= 0])
    blank = _words_for_no_label(names, (codes < 0).any(), options) - set(task.outputs if task else ())
    if blank:
        log.warning(
            "In '%s', %s is taken as no label. --set unlabelled= makes it a class.",
            column,
            some_of(sorted(blank)),
        )
    by_count = [names[code] for code in np.argsort(-counts, kind="stable") if names[code] not in blank]
    classes = list(task.outputs) if task else by_count
    truths = classes if are_truth_words(classes) else []
    spelling: dict[float | str, str] = {}
    for name in classes:
        if (first := spelling.setdefault(_meaning(name, truths), name)) != name:
            log.warning("In '%s', %s counts as %s. If they differ, rename one.", column, name, first)
    if not task:
        task = Task.of_classes(
            spelling[key] for key in sorted(spelling, key=lambda key: (isinstance(key, str), key))
        )
    number = {_meaning(name, truths): index for index, name in enumerate(task.outputs)}
    for name in by_count:
        if _meaning(name, truths) not in number:
            raise nodes.fault(
                int(np.argmax(codes == names.index(name))),
                f"'{name}' is none of the run's classes: {some_of(task.outputs)}. Leave it blank, or train a "
                "new run",
            )
    y = np.array([*(-1 if name in blank else number[_meaning(name, truths)] for name in names), -1])[codes]
    if not 2 <= len(task.outputs) <= MOST_CLASSES:
        raise VecformerError(
            f"{nodes.source}: '{column}' has {len(task.outputs):,} class{'es' * (len(task.outputs) != 1)} "
            f"({some_of(task.outputs, 3)}), where 2 to {MOST_CLASSES:,} are needed. Check --label."
        )
    _describe(column, task, y)
    return task, y


def _describe(column: str, task: Task, y: np.ndarray) -> None:
    counts = dict(zip(task.outputs, np.bincount(y[y >= 0], minlength=len(task.outputs)), strict=True))
    classes = some_of((f"{name} ({count:,})" for name, count in counts.items()), 10)
    log.info("Label '%s': the classes %s; %s nodes have none.", column, classes, f"{(y < 0).sum():,}")
    if rare := [name for name, count in counts.items() if 0 < count < FEW_LABELS]:
        log.warning(
            "With under %d labels, these classes can hardly be learned or scored: %s.",
            FEW_LABELS,
            some_of(rare),
        )


def metrics_for(task: Task, y: np.ndarray) -> tuple[str, ...]:
    """The first picks the best epoch. Accuracy does so only where it cannot be had by ignoring a class."""
    if task.kind == "binary":
        return ("roc_auc", "average_precision", "accuracy", "macro_f1")
    if task.kind == "multiclass":
        counts = np.bincount(y[y >= 0], minlength=len(task.outputs))
        return ("macro_f1", "accuracy") if counts.max() > 10 * counts.min() else ("accuracy", "macro_f1")
    return ("roc_auc", "average_precision") if task.kind == "multilabel" else ("rmse", "r2")
