"""What the control cells say of the genes: principal components, correlations and the k-NN graph."""

from itertools import combinations_with_replacement

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.utils.extmath import randomized_svd

from vecformer_vcc.progress import in_threads

TILE = 2048  # genes on each side of a block of correlations
CORRELATION_RANK = 256
EXACT_SVD_OPERATIONS = 1e10  # a larger matrix gets the randomised one


def principal_components(expression: np.ndarray, components: int) -> np.ndarray:
    """Genes are the samples, and cells the variables.

    It is what scanpy runs, whose import fails where numba has no folder to write to.
    """
    is_small = expression.size * min(expression.shape) <= EXACT_SVD_OPERATIONS
    with np.errstate(invalid="ignore"):  # the share of no variance, if all genes are alike
        return PCA(
            min(components, len(expression) - 1, expression.shape[1]),
            svd_solver="full" if is_small else "randomized",
            random_state=0,
        ).fit_transform(expression)


def standardise_in_place(expression: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose dot products are Pearson correlations, for the genes that vary, and which those are."""
    varying = np.flatnonzero(expression.max(1) > expression.min(1))
    for row, gene in enumerate(varying):
        centred = expression[gene] - expression[gene].mean(dtype=np.float64)
        expression[row] = centred / np.sqrt(np.square(centred).sum())
    return expression[: len(varying)], varying


def correlation_factors(unit: np.ndarray) -> np.ndarray:
    """F, with F Fᵀ the correlation matrix at reduced rank. Whole, it would take genes² numbers."""
    left, singular, _ = randomized_svd(unit, min(CORRELATION_RANK, *unit.shape), n_iter=3, random_state=0)
    return left * singular


def nearest_neighbours(unit: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k most positively correlated other rows, and those correlations."""
    k = min(k, len(unit) - 1)
    best = np.full((len(unit), k), -np.inf, np.float32)
    neighbours = np.zeros((len(unit), k), np.intp)

    def offer(rows: slice, columns: slice, correlations: np.ndarray) -> None:
        values = np.hstack([best[rows], correlations])
        top = values.argpartition(-k, axis=1)[:, -k:]
        earlier = np.take_along_axis(neighbours[rows], top.clip(max=k - 1), 1)
        neighbours[rows] = np.where(top < k, earlier, top - k + columns.start)
        best[rows] = np.take_along_axis(values, top, 1)

    def compare(pair: tuple[slice, slice]) -> None:
        rows, columns = pair
        correlations = unit[rows] @ unit[columns].T
        if rows == columns:
            np.fill_diagonal(correlations, -np.inf)
        else:  # the matrix is symmetric, so half of it is computed
            offer(columns, rows, correlations.T)
        offer(rows, columns, correlations)

    tiles = [slice(first, first + TILE) for first in range(0, len(unit), TILE)]
    # One at a time: the product itself uses every thread.
    in_threads("Correlating the genes", compare, list(combinations_with_replacement(tiles, 2)), 1)
    return neighbours, best


def undirected(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, genes: int) -> sp.csr_matrix:
    """The union of the edges and their reverses, without loops. Of repeats, the first gives the weight."""
    low, high = np.sort([sources, targets], axis=0)
    first = np.unique(low * genes + high, return_index=True)[1]
    first = first[low[first] != high[first]]
    ends = np.r_[low[first], high[first]], np.r_[high[first], low[first]]
    return sp.csr_matrix((np.tile(weights[first], 2), ends), (genes, genes), np.float32)
