"""Finds a column that gives the label, or one class of it, away."""

import logging

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from vecformer_cli.core import Task
from vecformer_cli.datasets.graphs import Matrix, to_scipy

log = logging.getLogger(__name__)

MOST_ROWS, FEWEST_ROWS, FEWEST_OF_A_CLASS = 4000, 20, 6
NEAR_PERFECT = 0.97
MOST_SUSPECTS = 20


class LeakTest:
    """It reads only `rows`, a sample of the training rows, so its methods take a matrix of just those."""

    def __init__(self, task: Task, y: np.ndarray, training_rows: np.ndarray) -> None:
        drawn = [(_sample(task, labels, training_rows), labels) for labels in y.reshape(len(y), -1).T]
        self.task, self.rows = task, np.unique(np.concatenate([rows for rows, _ in drawn]))
        drawn = [(rows, labels) for rows, labels in drawn if len(rows) >= FEWEST_ROWS]
        self.samples = [(self.rows.searchsorted(rows), labels[rows]) for rows, labels in drawn]

    def gives_away(self, encoded: Matrix) -> bool:
        """Whether a small tree on this column alone is nearly perfect on rows that it has not seen."""
        for rows, truth in self.samples:
            x = encoded[rows].toarray() if sp.issparse(encoded) else encoded[rows]
            if np.ptp(truth) and _score(x, truth, self.task) > NEAR_PERFECT:
                return True
        return False

    def suspects(self, matrix: Matrix) -> list[int]:
        """Of too many columns to try each, those that go most closely with a label or a class."""
        best: dict[int, float] = {}
        for rows, truth in self.samples:
            targets = (pd.get_dummies if self.task.has_classes else pd.DataFrame)(truth).to_numpy(float)
            x = sp.csr_array(matrix[rows], dtype=float)
            used, indices = np.unique(x.indices, return_inverse=True)
            if not len(used):
                continue
            x = sp.csr_array((x.data, indices, x.indptr), (len(rows), len(used)))
            spread = np.sqrt(((x * x).mean(0) - x.mean(0) ** 2).clip(min=1e-12))
            for target in (targets - targets.mean(0)).T[:1000]:
                closeness = abs(x.T @ target) / (len(rows) * spread * (target.std() or 1))
                column = int(used[closeness.argmax()])
                best[column] = max(best.get(column, 0), closeness.max())
        return [place for place in sorted(best, key=best.__getitem__)[-MOST_SUSPECTS:] if best[place] > 0.5]


def warn_of_leak(what: str, fix: str) -> None:
    finding = f"{what} alone predicts the label, or one of its classes, almost perfectly"
    log.warning("%s. If it is not known before the label is, it is a leak: %s", finding, fix)


def warn_of_leaks(matrix: Matrix, task: Task, y: np.ndarray, training_rows: np.ndarray, called: str) -> None:
    if torch.is_tensor(matrix):
        matrix = to_scipy(matrix) if matrix.is_sparse_csr else matrix.numpy()
    test = LeakTest(task, y, training_rows)
    matrix = matrix[test.rows]
    for column in test.suspects(matrix):
        if test.gives_away(matrix[:, [column]]):
            warn_of_leak(f"Column {column} of {called}, counting from 0,", "take it out.")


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
    kind = DecisionTreeRegressor if is_quantity else DecisionTreeClassifier
    tree = kind(max_leaf_nodes=64 if is_quantity else 2 * len(task.outputs) + 2, random_state=0)
    for half in (0, 1):
        guess[half::2] = tree.fit(x[1 - half :: 2], truth[1 - half :: 2]).predict(x[half::2])
    if is_quantity:
        return 1 - np.mean((guess - truth) ** 2) / truth.var()
    counted, classes = (truth, guess, truth[guess == truth]), int(truth.max()) + 1
    support, guessed, right = (np.bincount(each.astype(int), minlength=classes) for each in counted)
    f1 = 2 * right / (support + guessed).clip(min=1)
    return f1[(support >= FEWEST_OF_A_CLASS) & (support <= len(truth) / 2)].max(initial=0)
