"""Whether a graph still looks like the one that a run was trained on."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vecformer_cli.core import some_of
from vecformer_cli.datasets.fields import Graph

# In standard deviations. The first is the usual bound on a standardised mean difference; the second keeps
# chance from raising an alarm, even among thousands of columns.
LEAST_SHIFT, LEAST_Z = 0.25, 5


def profile_of(graph: Graph) -> Tensor:
    """The count, mean and deviation of each feature, and last of the log degree."""
    x, degree = graph.x, graph.edge_index[1].bincount(minlength=len(graph.x)).double().log1p()
    if x.is_sparse_csr:
        zeros, values = torch.zeros(x.shape[1]).double(), x.values().double()
        mean, squares = (zeros.index_add(0, x.col_indices(), values**power) / len(x) for power in (1, 2))
        deviation = (squares - mean**2).clamp(min=0).sqrt()
    else:
        deviation, mean = torch.std_mean(x, 0, correction=0)
    means = torch.cat([mean, degree.mean()[None]])
    deviations = torch.cat([deviation, degree.std(correction=0)[None]])
    return torch.stack([torch.full_like(means, len(x)), means, deviations])


def describe_drift(before: Tensor, now: Tensor, columns: Sequence[tuple[str, int]]) -> list[str]:
    """`columns` names runs of features, with their lengths."""
    counts, means, deviations = torch.stack([before, now], 1)
    pooled = deviations.square().mean(0).sqrt().clamp(min=1e-6) + 1e-5 * means.abs().amax(0)
    shift = (means[1] - means[0]).abs() / pooled
    has_moved = (shift > LEAST_SHIFT) & (shift > LEAST_Z * counts.reciprocal().sum(0).sqrt())
    return name_features(has_moved, [*columns, ("the nodes' degrees", 1)])


def name_features(is_marked: Tensor, columns: Sequence[tuple[str, int]]) -> list[str]:
    names = []
    for (name, length), marks in zip(
        columns, is_marked.split([length for _, length in columns]), strict=True
    ):
        if places := marks.nonzero()[:, 0].tolist():
            names.append(f"{name} {some_of(places, 3)}" if length > 1 and name.endswith("features") else name)
    return names
