"""Which rows to label next: those that stand for many others, and of which little is known."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min

MOST_CLUSTERED = 20_000  # rows; a sample serves beyond this
RESTARTS = 100  # over the number of codes: few codes depend most on where they start


def worth_labelling(
    vectors: np.ndarray, is_labelled: np.ndarray, doubt: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """The unlabelled rows at the centres of `count` k-means codes, the weightiest code's first.

    A row weighs its `doubt` times its squared distance from the nearest labelled row.
    """
    random = np.random.RandomState(seed)
    rows = random.permutation(np.flatnonzero(~is_labelled))[: max(MOST_CLUSTERED, 4 * count)]
    points, weights = vectors[rows], doubt[rows] + 1e-3
    if len(known := random.permutation(np.flatnonzero(is_labelled))[:MOST_CLUSTERED]):
        weights *= pairwise_distances_argmin_min(points, vectors[known])[1] ** 2 + 1e-3
    codes = min(count, len(np.unique(points, axis=0)))
    means = KMeans(codes, n_init=-(-RESTARTS // max(codes, 10)), random_state=seed).fit(
        points, sample_weight=weights
    )
    off_centre = ((points - means.cluster_centers_[means.labels_]) ** 2).sum(1)
    by_nearness = off_centre.argsort(kind="stable")
    used, firsts = np.unique(means.labels_[by_nearness], return_index=True)
    centres = by_nearness[firsts][np.argsort(-np.bincount(means.labels_, weights)[used], kind="stable")]
    others = np.setdiff1d(
        np.arange(len(rows)), centres
    )  # for a graph with fewer distinct rows than are asked for
    return rows[np.r_[centres, others][:count]]
