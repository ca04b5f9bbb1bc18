"""Where each node lies in its graph: nodes of one community get similar vectors.

They are the leading eigenvectors of the regularised adjacency (Qin and Rohe, 2013), in which small components
do not crowd out the large one. Nothing here reads a node's number, so renumbering changes no position.
"""

from typing import Any

import numpy as np

from vecformer_cli.datasets.adjacency import Adjacency, summary

WIDTH, SPARE = 32, 8  # further vectors make the wanted ones converge sooner
ROUNDS, FILTER_DEGREE, COLOUR_ROUNDS = 4, 6, 3
MOST_NODES_IN_FLOAT64 = 200_000  # in float32, rounding can part nodes that are exactly alike
CARRY_STEPS = 3


@summary
def position(adjacency: Adjacency) -> np.ndarray:
    """nodes × WIDTH, in rows of length at most 1. Subspace iteration with a Chebyshev filter."""
    if not (added := adjacency.degree.mean()):
        return np.zeros((len(adjacency), WIDTH), np.float32)
    vectors: Any = _start(adjacency).astype(
        np.float64 if len(adjacency) <= MOST_NODES_IN_FLOAT64 else np.float32
    )
    for round_ in range(ROUNDS + 1):
        sizes, axes = np.linalg.eigh((vectors.T @ vectors).astype(float))
        kept = sizes > 1e-9 * sizes[-1]
        vectors = vectors @ (axes[:, kept] / np.sqrt(sizes[kept])).astype(vectors.dtype)
        values, axes = np.linalg.eigh(vectors.T @ adjacency.step(vectors, added))
        vectors = vectors @ axes
        if round_ < ROUNDS:
            vectors = _filtered(adjacency, vectors, added, float(max(values[0], 0)))
    vectors, values = (each[..., values > 1e-6][..., : -WIDTH - 1 : -1] for each in (vectors, values))
    # As in a diffusion map, the weaker a pattern, the less it weighs. The first merely follows the degrees.
    vectors = vectors * (values / values[:2].min(initial=1)).clip(max=1) ** 2
    vectors = vectors * np.sign(np.einsum("ij,ij,ij->j", vectors, vectors, vectors))
    return np.pad(_unit_rows(vectors), ((0, 0), (0, WIDTH - vectors.shape[1]))).astype(np.float32)


def _start(adjacency: Adjacency) -> np.ndarray:
    """Random numbers drawn from each node's Weisfeiler-Lehman colour."""
    colours = _hashed(_hashed(adjacency.degree.astype(np.uint32)) + adjacency.triangles.astype(np.uint32))[
        :, None
    ]
    for _ in range(COLOUR_ROUNDS):
        colours = _hashed(_hashed(colours) + adjacency.sum(colours))
    drawn = _hashed(colours + _hashed(np.arange(WIDTH + SPARE, dtype=np.uint32))).view(np.int32)
    return drawn.astype(np.float32) * (adjacency.degree > 0)[:, None] / np.float32(2**31)


def _hashed(bits: np.ndarray) -> np.ndarray:
    for factor in (0x7FEB352D, 0x846CA68B):
        bits = (bits ^ (bits >> 16)) * np.uint32(factor) + np.uint32(1)
    return bits ^ (bits >> 16)


def _filtered(adjacency: Adjacency, vectors: np.ndarray, added: float, cut: float) -> np.ndarray:
    """Damps the eigenvalues from -1 to `cut`."""

    def mapped(values: np.ndarray) -> np.ndarray:
        out = adjacency.step(values, added)
        out += (1 - cut) / 2 * values
        out *= 2 / (1 + cut)
        return out

    before, now = vectors, mapped(vectors)
    for _ in range(FILTER_DEGREE - 1):
        before, now = now, 2 * mapped(now) - before
    return now / np.sqrt(np.einsum("ij,ij->j", now, now))


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    """A row that is next to nothing, as in a small component, stays so."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / (lengths + 0.01 * lengths.mean() + 1e-12)


def carried_over(stored: np.ndarray, rows: np.ndarray, adjacency: Adjacency) -> np.ndarray:
    """In a later graph, whose nodes were `rows` of the earlier one or -1. A new node lies among its
    neighbours, and in a wholly new graph every position is zero."""
    positions = stored[rows].astype(np.float32) * (rows >= 0)[:, None]
    is_placed = positions.any(1)
    for _ in range(CARRY_STEPS if is_placed.any() and not is_placed.all() else 0):
        around = adjacency.sum(positions)[~is_placed]
        positions[~is_placed] = around / np.linalg.norm(around, axis=1, keepdims=True).clip(min=1e-2)
        is_placed |= positions.any(1)
    return positions
