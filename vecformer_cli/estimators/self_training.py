"""Where labels are few, a network learns from those that spreading gives the other nodes."""

from collections.abc import Mapping
from copy import copy

import torch
from torch import Tensor

from vecformer_cli.core import Task
from vecformer_cli.datasets.base import Subset
from vecformer_cli.datasets.spreading import spread_labels, views

MOST_PER_CLASS, MOST_LABELLED = 30, 0.25  # labels are few up to this many, and up to this share of the nodes
MOST_TAUGHT = 50_000
TEMPERATURE = 0.2


def has_few_labels(train: Subset, task: Task) -> bool:
    most = min(MOST_PER_CLASS * len(task.outputs), MOST_LABELLED * len(train.graph.x))
    return task.has_classes and len(train.rows) <= most


def taught(train: Subset, task: Task, assignments: Mapping[str, Tensor]) -> Subset:
    """With the other nodes as further rows. The labels become probabilities."""
    (graph, rows), classes = train, len(task.outputs)
    nodes = views(graph, **{book: each.numpy() for book, each in assignments.items()})
    scores = torch.from_numpy(spread_labels(nodes, rows.numpy(), graph.y[rows].numpy(), classes))
    labelled = copy(graph)
    labelled.y = (scores / TEMPERATURE).softmax(1).index_copy(0, rows, torch.eye(classes)[graph.y[rows]])
    return Subset(labelled, torch.cat([rows, torch.randperm(len(scores))[:MOST_TAUGHT]]).unique())
