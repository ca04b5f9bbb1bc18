"""Spreads a few labels to all nodes, by kernel ridge regression on several views of each node.

A view gives each node a unit vector. The kernel is the weighted sum of the views' dot products.
"""

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from vecformer_cli.datasets.adjacency import adjacency_of
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.position import position
from vecformer_cli.datasets.smoothing import centred, reduced, smoothed, unit_rows
from vecformer_cli.datasets.structure import roles
from vecformer_cli.datasets.summaries import own_features

# Each view's weight. All these figures were chosen on Computers, PubMed, CS, Physics, LastFM and US airports.
SMOOTHED, OWN, POSITION, ROLES = 1, 0.1, 0.15, 0.05
RIDGE = 1  # as a multiple of a node's kernel with itself
REACHES = (0.9, 0.8)  # of the smoothings that share that view's weight
ROUNDS, GUESS_TEMPERATURE, RIDGE_PER_NODE = 3, 0.15, 0.002  # of refitting on every node's guess
LLOYD_STEPS, CODE_TEMPERATURE, CODE_REACH = 10, 0.1, 0.95


def views(graph: Graph, feature: np.ndarray | None = None, structure: np.ndarray | None = None) -> np.ndarray:
    """Side by side. `feature` and `structure` are nodes × codes: the weights in a model's two codebooks."""
    adjacency = adjacency_of(graph)
    measures, places = roles(adjacency), smoothed(position(adjacency), adjacency, 0.8)
    measures = unit_rows((measures - measures.mean(0)) / measures.std(0).clip(min=1e-3))
    weighted = [(POSITION, places), (ROLES, measures)]
    if structure is not None:
        weighted.append((POSITION, _through_codes(unit_rows(np.hstack([places, 0.3 * measures])), structure)))
    if not graph.get("is_featureless"):
        weighted.append((OWN, centred(own := reduced(own_features(graph)))))
        for around in (smoothed(own, adjacency, reach) for reach in REACHES):
            found = [around] if feature is None else [around, _through_codes(around, feature)]
            weighted += [(SMOOTHED / len(REACHES), view) for view in found]
    total = sum(weight for weight, _ in weighted)
    return np.hstack([view * (weight / total) ** 0.5 for weight, view in weighted], dtype=np.float32)


def _through_codes(nodes: np.ndarray, assignment: np.ndarray) -> np.ndarray:
    """Two nodes are near if a walk from nodes to their codes and back soon leads from one to the other.

    Stage 1's assignments are nearly hard, and would let no walk pass between codes. So each code moves to the
    mean of its nodes, as in k-means, and the nodes are assigned anew and softly.
    """
    codes, every = (
        unit_rows((assignment / assignment.sum(0).clip(min=1e-30)).T @ nodes),
        np.arange(len(nodes)),
    )
    for _ in range(LLOYD_STEPS):
        nearest = (nodes @ codes.T).argmax(1)
        members = sp.csr_array((np.ones_like(nodes[:, 0]), (nearest, every)), (len(codes), len(nodes)))
        codes = unit_rows(members @ nodes + 1e-3 * codes)
    walk = softmax(nodes @ codes.T / CODE_TEMPERATURE, 1)
    walk /= np.sqrt(walk.sum(0) + 1e-6)
    values, axes = np.linalg.eigh(walk.T @ walk)
    return unit_rows(walk @ (axes[:, :-1] / (1 - CODE_REACH * values[:-1])))  # the last is the same for all


def spread_labels(nodes: np.ndarray, rows: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """nodes × classes scores from the `views`, which estimate each class's probability.

    Refitting on its own guesses moves the boundaries to where nodes are few, and learns the classes' sizes.
    """
    targets, weights = np.eye(classes, dtype=np.float32)[labels], np.ones(len(nodes), np.float32)
    scores = nodes @ _ridge(nodes[rows], targets, weights[rows], RIDGE)
    weights[rows] = len(nodes) / len(rows)  # together, as much as all guesses
    for _ in range(ROUNDS):
        guesses = softmax(scores / GUESS_TEMPERATURE, 1)
        guesses[rows] = targets
        scores = nodes @ _ridge(nodes, guesses, weights, RIDGE_PER_NODE * len(nodes)) + guesses.mean(0)
    return scores


def _ridge(nodes: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
    weighted = nodes.T * weights
    gram = weighted @ nodes + penalty * np.eye(nodes.shape[1])
    return np.linalg.solve(gram, weighted @ (targets - targets.mean(0))).astype(np.float32)
