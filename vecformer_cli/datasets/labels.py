"""From label columns to a task and its labels, whatever the format that they came in."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from vecformer_cli.core import Kind, Level, Names, Options, Task, VecformerError, plain, shell_word, some_of
from vecformer_cli.datasets.no_label import DoubtError, marks_among_classes, marks_among_quantities
from vecformer_cli.tables import Table, cells
from vecformer_cli.tables.cells import CellError, are_truth_words, as_booleans, as_finite_numbers

log = logging.getLogger(__name__)

MOST_CLASSES = 10_000
FEW_CLASSES, MANY_CLASSES = 20, 50  # see `_are_classes`
FEW_LABELS = 5
EXTREME = 100  # a label this many times further out than 99% of them
_ALL_ALIKE = ". Several labels must all be yes or no, or all be numbers"


class LabelOptions(Options):
    task: Literal["auto", "classification", "regression"] = "auto"
    unlabelled: Names | None = None  # the values that mean no label, if not the usual ones


class _Array(Table):
    """Labels that came as an array, so that their columns have mere numbers for names."""


def labels_of_array(
    values: np.ndarray,
    source: object,
    options: LabelOptions,
    task: Task | None,
    level: Level = "node",
    *,
    are_indices: bool = True,
) -> tuple[Task, np.ndarray]:
    """As `read_labels`, for the formats that hold one array of labels with a row per node or graph."""
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "biufSU":
        raise ValueError(f"the labels must be numbers or text with one row per {level}, not {values.shape}")
    is_text = values.dtype.kind in "SU"
    arrays = (np.char.strip(values.astype(str)) if is_text else values).reshape(len(values), -1).T
    columns = [pa.chunked_array([pa.array(x, mask=x == "" if is_text else np.isnan(x))]) for x in arrays]
    names = [str(number) for number in range(len(columns))]
    table = _Array(str(source), names, columns, range(1, len(values) + 1))
    return read_labels(table, names, options, task, level, are_indices=are_indices)


def read_labels(
    table: Table,
    columns: Sequence[str],
    options: LabelOptions,
    task: Task | None,
    level: Level = "node",
    *,
    are_indices: bool = False,
) -> tuple[Task, np.ndarray]:
    """`task` is that of a trained run, whose classes are then the only ones.

    `are_indices` holds for formats whose custom is to number classes from 0, with negative numbers for none.
    """
    if task and task.level != level:
        raise VecformerError(
            f"The run predicts {task.level}s, and this data is of {level}s. Give it its own kind."
        )
    places = [table.place(name) for name in columns]
    names = [table.names[place] for place in places]
    if task and len(places) > 1 and sorted(map(plain, task.outputs)) == sorted(map(plain, names)):
        places = list(map(table.place, task.outputs))
    table = table.with_blanks(options.unlabelled or (), places)
    for place in places:
        if table.columns[place].null_count == len(table):
            raise _fault(table, place, "is blank in every row. Label some")
    kind = task.kind if task else _kind(table, places, options, are_indices)
    if kind in ("multiclass", "binary"):
        if len(places) > 1:
            raise VecformerError(f"The run predicts one class per {level}. Give one column of labels.")
        return _classes(table, places[0], options, task, level, are_indices)
    names = [table.names[place] for place in places]
    if task and len(names) != len(task.outputs):
        raise VecformerError(f"The run predicts {some_of(task.outputs)}. Give as many columns of labels.")
    y = _answers(table, places) if kind == "multilabel" else _quantities(table, places, options)
    is_array = isinstance(table, _Array)
    must_vary = not task and not (is_array and len(places) > 1)
    for place, column in zip(places, y.T, strict=True):
        if must_vary and len(np.unique(column[column == column])) < 2:
            raise _fault(table, place, "has one value only, so there is nothing to learn. Check the labels")
    what = "yes or no" if kind == "multilabel" else "a quantity (--task classification overrides)"
    called = "" if is_array else f" {some_of(names)}"
    log.info("Label%s: %s, known for %s %ss.", called, what, f"{(y == y).any(1).sum():,}", level)
    return task or Task(kind, tuple(names), level), y


def _called(table: Table, place: int) -> str:
    return "the label" if isinstance(table, _Array) and len(table.names) == 1 else f"'{table.names[place]}'"


def _fault(table: Table, place: int, cause: str) -> VecformerError:
    return VecformerError(f"{table.source}: {_called(table, place)} {cause}.")


def _kind(table: Table, places: list[int], options: LabelOptions, are_indices: bool) -> Kind:
    if options.task == "regression":
        return "regression"
    if len(places) > 1:
        with suppress(CellError):
            for place in places:
                as_booleans(table.with_blanks(["-1"], [place]).columns[place])
            return "multilabel"
        return "multilabel" if options.task == "classification" else "regression"
    if options.task == "classification":
        return "multiclass"
    column = table.columns[places[0]]
    try:
        numbers = table.numbers(places[0])
    except VecformerError as error:  # a slip or a doubt among quantities is then reported as one
        share = getattr(error.__cause__, "share_that_fits", 0)
        is_quantity = share == 1 or (share > 0.9 and len(column.unique()) > MANY_CLASSES)
        return "regression" if is_quantity else "multiclass"
    known = numbers[np.isfinite(numbers)]
    return "multiclass" if _are_classes(known, are_indices) else "regression"


def _are_classes(known: np.ndarray, are_indices: bool) -> bool:
    """Whole numbers that recur are classes, unless they are many, or fill a span as ages and counts do."""
    values = np.setdiff1d(known, marks_among_quantities(known))
    if not len(values) or (values != values.round()).any():
        return not len(values)
    count, span = len(values), np.ptp(values) + 1
    is_numbering = values[0] in (0, 1) and span == count
    if count > max(len(known) / 4, 2):
        # So few labels may have missed some classes.
        is_part_of_one = values[0] >= 0 and values[-1] <= min(FEW_CLASSES, 2 * count)
        return count <= FEW_CLASSES and (is_numbering or is_part_of_one)
    if is_numbering:
        return count <= MANY_CLASSES or are_indices
    return count <= FEW_CLASSES or (count <= MANY_CLASSES and span > 2 * count)


def _say_unlabelled(column: str, marks: Sequence[str]) -> None:
    shown = some_of(marks)
    log.warning("In %s, %s is taken as no label. If it is a label, add --set unlabelled=", column, shown)


def _answers(table: Table, places: list[int]) -> np.ndarray:
    """Of yes-or-no labels. Beside 0 and 1, -1 is no label; beside 1 alone, it is no."""
    blanked = table.with_blanks(["-1"], places)
    y = np.stack([blanked.parsed(place, as_booleans, _ALL_ALIKE) for place in places], 1).astype(np.float32)
    before, after = (np.stack([each.columns[at].is_valid() for at in places], 1) for each in (table, blanked))
    is_minus_one = before & ~after
    if not (y == 0).any():
        y[is_minus_one] = 0
    elif is_minus_one.any():
        log.warning("In the labels, -1 is taken as no label. If they are quantities, add --task regression.")
    return y


def _quantities(table: Table, places: list[int], options: LabelOptions) -> np.ndarray:
    fix = _ALL_ALIKE if len(places) > 1 else ""
    y = np.stack([table.parsed(place, as_finite_numbers, fix) for place in places], 1)
    for place, column in zip(places, y.T, strict=True):
        if options.unlabelled is None and (marks := marks_among_quantities(column[column == column])):
            _say_unlabelled(_called(table, place), [f"{mark:.15g}" for mark in marks])
            column[np.isin(column, marks)] = np.nan
        if len(known := column[column == column]):
            distances = abs(known - np.median(known))
            if distances.max() > EXTREME * np.quantile(distances, 0.99, method="lower") > 0:
                value = f"{known[distances.argmax()]:.15g}"
                log.warning(
                    f"In {_called(table, place)}, {value} lies far from all other values, and will dominate "
                    f"training and the scores. If it stands for no label, add --set unlabelled={value}"
                )
    return y


def _meaning(name: str, *, are_truths: bool) -> float | str:
    """Equal for two spellings of a class: 1 and 1.0, "Cat." and cat, or among truth values yes and TRUE."""
    lowered = re.sub(r"(?<=\w)\.$", "", unicodedata.normalize("NFKD", name).casefold())
    if are_truths and lowered in cells.FALSE + cells.TRUE:
        return float(lowered in cells.TRUE)
    with suppress(ValueError):
        if (number := float(name)).is_integer() and abs(number) < 2**53:
            return number
    return lowered


def _marks_for_no_label(
    table: Table, place: int, names: list[str], task: Task | None, are_indices: bool
) -> set[str]:
    """A trained run has settled its own classes, so of all else what looks like a mark is one."""
    own = {_meaning(name, are_truths=True) for name in task.outputs} if task else set()
    meanings = {name: _meaning(name, are_truths=True) for name in (*names, *(task.outputs if task else ()))}
    numbers = {name: meaning for name, meaning in meanings.items() if isinstance(meaning, float)}
    try:
        marks = marks_among_classes(numbers, meanings.keys() - numbers.keys(), are_indices=are_indices)
    except DoubtError as doubt:
        if not task:
            raise VecformerError(
                f"{table.source}: in {_called(table, place)}, {doubt} may be a class or may mean no label. "
                f"Add --set unlabelled={doubt} if it means no label, or --set unlabelled= if it is a class."
            ) from doubt
        marks = {name for name in names if meanings[name] == _meaning(str(doubt), are_truths=False)}
    if task and are_indices:
        marks |= {name for name, number in numbers.items() if number < 0}
    marks = {name for name in marks if meanings[name] not in own}
    if unusual := sorted(name for name in marks if not (are_indices and numbers.get(name, 0) < 0)):
        _say_unlabelled(_called(table, place), unusual)
    return marks


def _classes(
    table: Table, place: int, options: LabelOptions, task: Task | None, level: Level, are_indices: bool
) -> tuple[Task, np.ndarray]:
    codes, distinct = pd.factorize(table.text(place).to_pandas())
    column, names, counts = _called(table, place), list(distinct), np.bincount(codes[codes >= 0])
    are_usual = options.unlabelled is None
    blank = _marks_for_no_label(table, place, names, task, are_indices) if are_usual else set()
    by_count = [names[code] for code in np.argsort(-counts, kind="stable") if names[code] not in blank]
    classes = list(task.outputs) if task else by_count
    are_truths = are_truth_words(classes)
    meaning = {name: _meaning(name, are_truths=are_truths) for name in (*names, *classes)}
    spelling: dict[float | str, str] = {}
    for name in classes:
        if (first := spelling.setdefault(meaning[name], name)) != name and not task:
            log.warning("In %s, %s counts as %s. If they differ, rename one.", column, name, first)
    meanings = sorted(spelling, key=lambda key: (isinstance(key, str), key))  # numbers first
    outputs = task.outputs if task else [spelling[key] for key in meanings]
    number = {meaning[name]: index for index, name in enumerate(outputs)}
    exact = {name: index for index, name in enumerate(outputs)}
    for name in by_count:
        if meaning[name] not in number:
            cause = f"'{name}' is none of the run's classes: {some_of(outputs)}"
            row = int(np.argmax(codes == names.index(name)))
            raise table.fault(row, f"{cause}. Leave it blank, or train a new run")
    classes_of_codes = [-1 if name in blank else exact.get(name, number[meaning[name]]) for name in names]
    y, count = np.array([*classes_of_codes, -1])[codes], len(outputs)
    if not (task or 2 <= count <= MOST_CLASSES):
        found = f"has {count:,} class{'es' * (count != 1)} ({some_of(outputs, 3)})"
        raise _fault(table, place, f"{found}, where 2 to {MOST_CLASSES:,} are needed. Check the labels")
    sizes = np.bincount(y[y >= 0], minlength=len(outputs))
    if not task:
        task = Task.of_classes(outputs, level)
        if task.kind == "binary" and meanings not in ([0, 1], [-1, 1]):
            task = replace(task, positive=int(sizes[1] <= sizes[0]))  # what people look for is the rarer
        if options.task == "auto" and count > FEW_CLASSES and all(isinstance(key, float) for key in meanings):
            fix = "For a quantity, add --task regression."
            log.warning("Taking the %d numbers in %s as classes. %s", count, column, fix)
    _describe(column, dict(zip(outputs, sizes, strict=True)), int((y < 0).sum()), level)
    return task, y


def _describe(column: str, counts: dict[str, int], unlabelled: int, level: Level) -> None:
    classes = some_of((f"{name} ({count:,})" for name, count in counts.items()), 10)
    called = "Label" if column == "the label" else f"Label {column}"
    log.info("%s: the classes %s; %s %ss have none.", called, classes, f"{unlabelled:,}", level)
    if rare := [name for name, count in counts.items() if 0 < count < FEW_LABELS]:
        note = "With under %d labels, these classes may be learned and scored poorly: %s."
        log.warning(note, FEW_LABELS, some_of(rare))


def with_positive(task: Task, name: str) -> Task:
    if task.kind != "binary":
        raise VecformerError(
            f"--positive chooses one of two classes, and this is a {task.kind} task. Leave it out."
        )
    are_truths = are_truth_words(task.outputs)
    *classes, wanted = (_meaning(each, are_truths=are_truths) for each in (*task.outputs, name))
    if wanted not in classes:
        both = " and ".join(task.outputs)
        raise VecformerError(f"--positive {shell_word(name)} is neither of the classes {both}. Name one.")
    return replace(task, positive=classes.index(wanted))


def metrics_for(task: Task, y: np.ndarray) -> tuple[str, ...]:
    """The first picks the best epoch. Accuracy does so only where it cannot be had by ignoring a class."""
    if task.kind == "binary":
        return ("roc_auc", "average_precision", "accuracy", "macro_f1")
    if task.kind == "multiclass":
        counts = np.bincount(y[y >= 0], minlength=len(task.outputs))
        return ("macro_f1", "accuracy") if counts.max() > 10 * counts.min() else ("accuracy", "macro_f1")
    return ("roc_auc", "average_precision") if task.kind == "multilabel" else ("rmse", "r2")
