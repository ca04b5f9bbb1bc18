"""Whether some data and batching give an objective what it needs."""

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.training.objectives.base import Objective

MOST_ENVIRONMENTS = 1000


def require_fit(
    kind: type[Objective], name: str, task: Task, batching: str | None, environments: int
) -> None:
    """`batching` is None unless the data is one graph."""
    if task.level not in kind.levels:
        raise VecformerError(f"The objective {name} cannot do {task.level}-level tasks. Choose another.")
    is_one_graph = batching is not None
    if kind.reads_other_nodes and not is_one_graph:
        raise VecformerError(f"The objective {name} needs one graph with unlabelled nodes. Choose another.")
    if kind.needs_environments and not (environments or is_one_graph):
        raise VecformerError(
            f"The objective {name} needs environments, which this kind of data lacks. Choose another."
        )
    if kind.reads_other_nodes and batching == "sampled":
        raise VecformerError(
            f"The objective {name} needs the neighbours of unlabelled nodes too, which sampled batches "
            "lack. Use --batching whole or --batching partitions."
        )
    if kind.needs_environments and not 2 <= environments <= MOST_ENVIRONMENTS:
        raise VecformerError(
            f"The objective {name} needs 2 to {MOST_ENVIRONMENTS:,} environments among the training "
            f"rows, and this data has {environments:,}. Name a column of your nodes with --environment, "
            "or use --split degree, pagerank or locality."
        )
