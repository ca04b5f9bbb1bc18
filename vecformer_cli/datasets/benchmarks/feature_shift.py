"""Citation graphs under the generated feature shift of CaNet (Wu et al., 2024, arXiv:2402.11494).

The graph is copied into six environments. Copy e gets ten more columns, g(y, A) + b(e) + noise, where
g and b are untrained networks. Copies 0-2 are split 50/25/25, and copies 3-5 are the OOD test.
One departure: CaNet passes all six through the model in training, and here training gets copies 0-2.

That protocol leaks: most test nodes have a labelled copy, and g ties the columns to the label in the same
way everywhere. The strict sets split by original node, and their columns name a class: the true one in
most nodes of copies 0-2, and a random one in copies 3-5.
"""

from typing import ClassVar

import numpy as np
import scipy.sparse as sp
import torch

from vecformer_cli.core import Options, Task
from vecformer_cli.datasets.base import Dataset, Loader, Subset
from vecformer_cli.datasets.benchmarks.planetoid import open_planetoid
from vecformer_cli.datasets.graphs import join_environments, normalise_rows
from vecformer_cli.datasets.splits import random_split

ENVIRONMENTS, SEEN_IN_TRAINING, COLUMNS, NOISE = 6, 3, 10, 0.1
# Per environment, the share of nodes whose columns follow the label.
STRICT_TIES = (0.95, 0.85, 0.75, 0, 0, 0)
# Input dropout would weaken the few generated columns, whose shift is what these sets measure.
_PLAIN = {"input_dropout": 0, "weight_decay": 5e-4}


class ShiftOptions(Options):
    spurious: bool = True  # whether the generated columns are there


class FeatureShift(Loader):
    """A citation graph in six copies with generated spurious features; three copies are held out."""

    options_class = ShiftOptions
    # Scaled by their maximum, the ten dense columns outweigh the sparse words, and their shift with them.
    # All three were chosen on validation nodes.
    settings: ClassVar = _PLAIN | {"scale": "rms", "dropout": 0.5, "lr": 0.005}

    def load(self, seed: int) -> Dataset:
        words, edges, labels = open_planetoid(self.name.partition("-")[0], self.data_dir)
        words, strict = normalise_rows(words), isinstance(self, StrictShift)
        added = class_hints(labels, seed) if strict else spurious_features(edges, labels, seed)
        copies = [
            (sp.hstack([words, sp.csr_array(columns)], format="csr"), edges, labels)
            for columns in (added if self.options.spurious else added[:, :, :0])
        ]
        seen, shifted = (
            join_environments(some, origin=torch.arange(len(labels)).repeat(len(some)))
            for some in (copies[:SEEN_IN_TRAINING], copies[SEEN_IN_TRAINING:])
        )
        split = random_split(seen.y, seed, train=0.5, valid=0.25, origin=seen.origin if strict else None)
        held_out = {"ood": Subset(shifted, torch.arange(len(shifted.y)))}
        return Dataset(Task.of_classes(range(labels.max() + 1)), seen, {"random": split}, held_out, strict)


class StrictShift(FeatureShift):
    """The same, split by original node, with spurious features that mislead in the held-out copies."""

    settings: ClassVar = _PLAIN


def class_hints(labels: np.ndarray, seed: int) -> np.ndarray:
    """environments × nodes × columns. A class has ten, as a single one would be lost among a node's words."""
    random, classes = np.random.RandomState([seed, 1]), labels.max() + 1
    shape = ENVIRONMENTS, len(labels)
    follows = random.random_sample(shape) < np.array(STRICT_TIES)[:, None]
    return np.eye(classes).repeat(COLUMNS, 1)[np.where(follows, labels, random.randint(classes, size=shape))]


def spurious_features(edges: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """environments × nodes × columns. `edges` holds both directions, and no self-loops."""
    random = np.random.RandomState([seed, 1])  # a stream apart from the split's
    num_nodes = len(labels)
    adjacency = sp.csr_array((np.ones(edges.shape[1]), tuple(edges)), (num_nodes, num_nodes))
    adjacency += sp.eye_array(num_nodes)
    scale = sp.diags_array(adjacency.sum(1) ** -0.5)

    def untrained_gcn(h: np.ndarray) -> np.ndarray:  # GCNConv starts with Glorot weights and no bias
        bound = np.sqrt(6 / (h.shape[1] + COLUMNS))
        return scale @ adjacency @ scale @ h @ random.uniform(-bound, bound, (h.shape[1], COLUMNS))

    g = untrained_gcn(untrained_gcn(np.eye(labels.max() + 1)[labels]).clip(min=0))
    bound = ENVIRONMENTS**-0.5  # of nn.Linear's first weights and bias
    b = random.uniform(-bound, bound, (ENVIRONMENTS, 1, COLUMNS)) + random.uniform(-bound, bound, COLUMNS)
    noise = random.normal(0, NOISE, (ENVIRONMENTS, num_nodes, COLUMNS))
    # Rounded, so that another machine's last bits do not change the data's fingerprint.
    return (g + b + noise).round(5)
