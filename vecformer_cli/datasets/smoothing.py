"""A few numbers per node that sum up its features, and the same smoothed over its neighbourhood."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from vecformer_cli.datasets.adjacency import Adjacency
from vecformer_cli.datasets.graphs import to_scipy
from vecformer_cli.ops.spill import BLOCK_ROWS

WIDTH, SPARE, POWER_STEPS = 64, 16, 3
REACH = 0.9  # the share that each step of smoothing passes on
MOST_FITTED_ROWS = 100_000


def unit_rows(values: np.ndarray) -> np.ndarray:
    return values / np.linalg.norm(values, axis=1, keepdims=True).clip(min=1e-6)


def centred(values: np.ndarray) -> np.ndarray:
    return unit_rows(values - values.mean(0))


def reduced(x: Tensor) -> np.ndarray:
    """nodes × WIDTH, in unit rows. Counts, as of words, get TF-IDF, and other columns are standardised."""
    rows = to_scipy(x) if x.is_sparse_csr else x.numpy()
    some = rows[:: -(-len(x) // MOST_FITTED_ROWS)]
    filled, means = np.asarray((some != 0).mean(0)).ravel(), np.asarray(some.mean(0)).ravel()
    if x.shape[1] > WIDTH and some.min() >= 0 and filled.mean() < 0.5:
        scales, means = 1 - np.log(filled + 1 / some.shape[0]), 0 * means
    else:
        scales = np.sqrt((np.asarray((some * some).mean(0)).ravel() - means**2).clip(min=0))
        scales = (scales > 1e-6) / scales.clip(min=1e-6)
    scales = scales.astype(np.float32)

    def weighted(block: np.ndarray) -> np.ndarray:
        if sp.issparse(block) and not means.any():
            block = sp.csr_array(block * scales)
            return sp.diags_array((block * block).sum(1).clip(min=1e-12) ** -0.5) @ block
        return unit_rows(((block.toarray() if sp.issparse(block) else block) - means) * scales)  # type: ignore[attr-defined]

    axes = _principal_axes(weighted(some))
    blocks = [weighted(rows[first : first + BLOCK_ROWS]) @ axes for first in range(0, len(x), BLOCK_ROWS)]
    return unit_rows(np.concatenate(blocks, dtype=np.float32))


def _principal_axes(rows: np.ndarray) -> np.ndarray:
    """By a randomised SVD whose start is drawn per column, so that the rows' order does not matter."""
    if rows.shape[1] <= WIDTH:
        return np.eye(rows.shape[1], WIDTH, dtype=np.float32)
    axes = np.random.RandomState(0).normal(size=(rows.shape[1], WIDTH + SPARE)).astype(np.float32)
    for _ in range(POWER_STEPS):
        axes = torch.linalg.qr(torch.from_numpy(rows.T @ (rows @ axes)))[0].numpy()
    projected = rows @ axes
    return axes @ np.linalg.eigh(projected.T @ projected)[1][:, : -WIDTH - 1 : -1]


def smoothed(own: np.ndarray, adjacency: Adjacency, reach: float = REACH) -> np.ndarray:
    return centred(unit_rows(adjacency.spread(own, reach)))
