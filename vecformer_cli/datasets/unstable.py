"""Features whose tie to the label differs between the training environments, and so may break in the next.

A score cannot find them, as they flatter validation too. So each is tested: in each environment it is cut at
its mean, and Woolf's test asks whether its odds ratio with a class is the same in all. A feature that is
merely commoner or larger in one environment passes.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from scipy.special import chdtrc

from vecformer_cli.core import Task
from vecformer_cli.datasets.graphs import Matrix

FALSE_DISCOVERIES = 0.1  # the share that Benjamini-Hochberg allows
LEAST_DEVIATION = 0.3  # of the log odds ratio between environments; with many rows, any trifle is significant
FEWEST_ROWS = 30  # for an environment to count


def unstable_features(x: Matrix, y: np.ndarray, environment: np.ndarray, task: Task) -> np.ndarray:
    """A mask of the columns of `x`. All three hold the training rows."""
    names, sizes = np.unique(environment, return_counts=True)
    members = [np.flatnonzero(environment == name) for name in names[sizes >= FEWEST_ROWS]]
    if len(members) < 2:
        return np.zeros(x.shape[1], bool)
    # Each is environments × features × classes.
    ratios, weights = np.stack([_log_odds_ratios(x[rows], y[rows], task) for rows in members], 1)
    total, freedom = weights.sum(0) + 1e-12, ((weights > 0).sum(0) - 1).clip(min=1)
    pooled = (weights * ratios).sum(0) / total
    statistic = (weights * (ratios - pooled) ** 2).sum(0)
    variance = (statistic - freedom) / (total - (weights**2).sum(0) / total + 1e-12)  # DerSimonian and Laird
    p = np.where(variance > LEAST_DEVIATION**2, chdtrc(freedom, statistic), 1)
    # Half of the error rate goes to the class that a feature points to, and half is shared by all.
    pointed_to = p[np.arange(len(p)), (abs(pooled) * total**0.5).argmax(1)]
    p = np.minimum(2 * pointed_to, 2 * p.shape[1] * p.min(1)) if p.shape[1] > 1 else pointed_to
    ascending = np.sort(p)
    passes = ascending <= FALSE_DISCOVERIES * np.arange(1, len(p) + 1) / len(p)
    return p <= ascending[passes].max(initial=-1)


def _log_odds_ratios(x: Matrix, y: np.ndarray, task: Task) -> np.ndarray:
    """Between each feature and each class, with the reciprocals of their variances."""
    if task.has_classes:
        is_in = y[:, None] == np.arange(task.kind == "binary", len(task.outputs))
        is_out = ~is_in
    else:
        cut = 0.5 if task.kind == "multilabel" else np.ma.median(np.ma.masked_invalid(y), 0).filled(0)
        is_in, is_out = y > cut, y <= cut
    sides, means = np.stack([is_in, is_out]).astype(np.float32), np.asarray(x.mean(0)).ravel()
    if sp.issparse(x):  # the side of the mean that zero is not on stays sparse
        beyond = sp.csr_array(
            ((x.data > means[x.indices]) != (means[x.indices] < 0), x.indices, x.indptr), x.shape
        )
    else:
        beyond = (x > means) != (means < 0)
    hits = np.stack([beyond.T.astype(np.float32) @ side for side in sides])
    cells = np.stack([hits, sides.sum(1)[:, None] - hits]).astype(float) + 0.5
    ratios = (
        np.log(cells[0, 0] * cells[1, 1] / (cells[0, 1] * cells[1, 0])) * np.where(means < 0, -1, 1)[:, None]
    )
    varies = (cells.sum(0) > 1).all(0) & (cells.sum(1) > 1).all(0)
    return np.stack([ratios, varies / (1 / cells).sum((0, 1))])


def by_column(is_unstable: np.ndarray, columns: Sequence[tuple[str, int]]) -> np.ndarray:
    """With every feature that is made from the same column of a table. `columns` names runs of features."""
    runs = np.split(is_unstable, np.cumsum([width for _, width in columns])[:-1])
    names = [name for name, _ in columns]
    return np.concatenate(
        [run | (run.any() and not name.endswith("features")) for name, run in zip(names, runs, strict=True)]
    )
