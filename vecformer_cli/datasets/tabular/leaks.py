"""Finds a column that gives the label, or one class of it, away."""

import logging

import numpy as np
import pandas as pd
import scipy.sparse as sp

from vecformer_cli.core import Task
from vecformer_cli.datasets.graphs import Matrix

log = logging.getLogger(__name__)

MOST_ROWS, FEWEST_ROWS, FEWEST_OF_A_CLASS = 4000, 20, 6
NEAR_PERFECT = 0.97
MOST_SUSPECTS = 20


def gives_away(encoded: Matrix, task: Task, y: np.ndarray, training_rows: np.ndarray) -> bool:
    """Whether a small tree on this column alone is nearly perfect on rows that it has not seen."""
    for labels in y.reshape(len(y), -1).T:
        rows = _sample(task, labels, training_rows)
        x, truth = encoded[rows].toarray() if sp.issparse(encoded) else encoded[rows], labels[rows]
        if len(rows) >= FEWEST_ROWS and np.ptp(truth) and _score(x, truth, task) > NEAR_PERFECT:
            return True
    return False


def warn_of_leaks(matrix: Matrix, task: Task, y: np.ndarray, training_rows: np.ndarray, called: str) -> None:
    for column in _suspects(matrix, task, y, training_rows):
        if gives_away(matrix[:, [column]], task, y, training_rows):
            log.warning(
                "Column %d of %s, counting from 0, alone predicts the label, or one of its classes, almost "
                "perfectly. If it is not known before the label is, it is a leak: take it out.",
                column,
                called,
            )


def _suspects(matrix: Matrix, task: Task, y: np.ndarray, training_rows: np.ndarray) -> list[int]:
    """Of too many columns to try each, those that go most closely with a label or a class."""
    best: dict[int, float] = {}
    for labels in y.reshape(len(y), -1).T:
        rows = _sample(task, labels, training_rows)
        targets = (pd.get_dummies(labels[rows]) if task.has_classes else pd.DataFrame(labels[rows])).to_numpy(
            float
        )
        x = sp.csr_array(matrix[rows], dtype=float)
        used, x.indices = np.unique(x.indices, return_inverse=True)
        if len(rows) < FEWEST_ROWS or not len(used):
            continue
        x = sp.csr_array((x.data, x.indices, x.indptr), (len(rows), len(used)))
        spread = np.sqrt(((x * x).mean(0) - x.mean(0) ** 2).clip(min=1e-12))
        for target in (targets - targets.mean(0)).T[:1000]:
            closeness = abs(x.T @ target) / (len(rows) * spread * (target.std() or 1))
            best[int(used[closeness.argmax()])] = closeness.max()
    return [column for column in sorted(best, key=best.__getitem__)[-MOST_SUSPECTS:] if best[column] > 0.5]


def _sample(task: Task, labels: np.ndarray, training_rows: np.ndarray) -> np.ndarray:
    """Sorted by label, so that alternate rows make two like halves. A rare class keeps all its rows."""
    rows = np.random.RandomState(0).permutation(training_rows[~np.isnan(labels[training_rows])])
    if task.kind != "regression":
        rows = rows[pd.Series(rows).groupby(labels[rows]).cumcount().to_numpy().argsort(kind="stable")]
    return rows[:MOST_ROWS][labels[rows[:MOST_ROWS]].argsort(kind="stable")]


def _score(x: np.ndarray, truth: np.ndarray, task: Task) -> float:
    """R², or the best F1 of a class that is not the commonest."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    is_quantity, guess = task.kind == "regression", np.empty_like(truth)
    tree = (
        DecisionTreeRegressor(max_leaf_nodes=64, random_state=0)
        if is_quantity
        else DecisionTreeClassifier(max_leaf_nodes=2 * len(task.outputs) + 2, random_state=0)
    )
    for half in (0, 1):
        guess[half::2] = tree.fit(x[1 - half :: 2], truth[1 - half :: 2]).predict(x[half::2])
    if is_quantity:
        return 1 - np.mean((guess - truth) ** 2) / truth.var()
    support, guessed, right = (
        np.bincount(each.astype(int), minlength=int(truth.max()) + 1)
        for each in (truth, guess, truth[guess == truth])
    )
    f1 = 2 * right / (support + guessed).clip(min=1)
    return f1[(support >= FEWEST_OF_A_CLASS) & (support <= len(truth) / 2)].max(initial=0)
