"""Finds a column that gives the label away."""

import numpy as np
import scipy.sparse as sp

from vecformer_cli.core import Task
from vecformer_cli.datasets.graphs import Matrix

MOST_ROWS, FEWEST_ROWS = 4000, 20
NEAR_PERFECT = 0.97


def gives_away(encoded: Matrix, task: Task, y: np.ndarray, training_rows: np.ndarray) -> bool:
    """Whether a small tree on this column alone predicts a label nearly perfectly on unseen rows."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    for labels in y.reshape(len(y), -1).T:
        rows = np.random.RandomState(0).permutation(training_rows[~np.isnan(labels[training_rows])])[
            :MOST_ROWS
        ]
        x, truth = encoded[rows].toarray() if sp.issparse(encoded) else encoded[rows], labels[rows]
        if len(rows) < FEWEST_ROWS or len(np.unique(truth[1::2])) < 2:
            continue
        if task.kind == "regression":
            fit = DecisionTreeRegressor(max_leaf_nodes=64, random_state=0).fit(x[::2], truth[::2])
            score = fit.score(x[1::2], truth[1::2])
        else:
            fit = DecisionTreeClassifier(max_leaf_nodes=2 * len(task.outputs) + 2, random_state=0).fit(
                x[::2], truth[::2]
            )
            # The share of the errors of guessing the commonest class that it avoids.
            score = 1 - (1 - fit.score(x[1::2], truth[1::2])) / (
                1 - np.unique(truth[1::2], return_counts=True)[1].max() / len(truth[1::2])
            )
        if score > NEAR_PERFECT:
            return True
    return False
