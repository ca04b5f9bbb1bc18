"""What part each node plays in its graph. Each measure means the same on any graph, whatever its size."""

import numpy as np
import scipy.sparse as sp

from vecformer_cli.datasets.adjacency import Adjacency, summary

DAMPING, STEPS = 0.85, 20
ROLES = 12  # the columns of `roles`


def pagerank(links: sp.csr_array, restarts: np.ndarray, steps: int = STEPS) -> np.ndarray:
    """`links` is sources × targets. A walk restarts at each node in proportion to `restarts`."""
    rank, out_degree, into = restarts, links.sum(1).clip(min=1), links.T
    for _ in range(steps):
        rank = (1 - DAMPING) * restarts + DAMPING * (into @ (rank / out_degree))
    return rank


def structural_features(adjacency: sp.csr_array) -> dict[str, np.ndarray]:
    """The features of a graph that has none. `adjacency` is sources × targets. Counts are on a log scale."""
    links = adjacency.astype(bool).astype(np.float32)
    out_degree, in_degree, into = links.sum(1), links.sum(0), links.T
    degree = np.log1p((out_degree + in_degree) / 2)

    def mean_of_neighbours(values: np.ndarray) -> np.ndarray:
        return (links @ values + into @ values) / (out_degree + in_degree).clip(min=1)

    around = mean_of_neighbours(degree)
    return {
        "in-degree": np.log1p(in_degree),
        "out-degree": np.log1p(out_degree),
        "neighbours' degree": around,
        "spread of neighbours' degree": np.sqrt((mean_of_neighbours(degree**2) - around**2).clip(min=0)),
        "degree two steps away": mean_of_neighbours(around),
        "PageRank": np.log(pagerank(links, np.ones_like(degree))),
    }


@summary
def roles(adjacency: Adjacency) -> np.ndarray:
    """nodes × ROLES: those features, and further measures that message passing cannot work out."""
    degree, triangles = adjacency.degree, adjacency.triangles
    log_degree = np.log1p(degree, dtype=np.float32)[:, None]
    clustering = (2 * triangles / (degree * (degree - 1.0)).clip(min=1)).astype(np.float32)[:, None]
    measures = (
        *structural_features(adjacency.directed).values(),
        np.log1p(triangles),
        clustering,
        adjacency.mean(clustering),
        np.log1p(adjacency.core_numbers),
        adjacency.max(log_degree),
        -adjacency.max(-log_degree),
    )
    return np.column_stack(measures).astype(np.float32)
