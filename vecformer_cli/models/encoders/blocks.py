"""The graphs that one layer is given in place of the batch's."""

import torch

from vecformer_cli.core import Batch


def with_message_nodes(batch: Batch) -> Batch:
    """The graph with each edge's source replaced by a new node that holds the edge's message.

    So any convolution takes edge features unchanged. `extras["sender"]` is the node that each stands for.
    """
    sources, targets = batch.edge_index
    every = torch.arange(batch.num_nodes + len(sources), device=sources.device)
    real, added = every.split([batch.num_nodes, len(sources)])
    extras = {"sender": torch.cat([real, sources])}
    return Batch(
        every.new_empty(len(every), 0),
        torch.stack([added, targets]),
        real,
        edge_weight=batch.edge_weight,
        extras=extras,
    )


def block_of(batch: Batch, layers_after: int) -> Batch:
    """What one layer needs of a part of a large graph. Its rows are the nodes that later layers read."""
    assert batch.reach and batch.degrees is not None
    reach = [*batch.reach[layers_after:], *[(batch.num_nodes, batch.edge_index.shape[1])] * 2]
    (targets, edges), (sources, _) = reach[:2]
    return Batch(
        batch.degrees.new_empty(sources, 0),
        batch.edge_index[:, :edges],
        torch.arange(targets, device=batch.edge_index.device),
        edge_weight=None if batch.edge_weight is None else batch.edge_weight[:edges],
        extras={name: values[:sources] for name, values in batch.extras.items()},
        reach=reach[:1],
        degrees=batch.degrees[:sources],
    )
