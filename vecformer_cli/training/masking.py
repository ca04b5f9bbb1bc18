"""What a training step hides at random from any model: edges, positions, and labels in its input."""

from dataclasses import replace

import torch

from vecformer_cli.core import Batch
from vecformer_cli.datasets.label_input import with_zeros, without_labels
from vecformer_cli.datasets.summaries import POSITION_COLUMNS


def masked(batch: Batch, label_columns: int, shown_share: float | None, edge_dropout: float) -> Batch:
    """Without a `shown_share`, no label is shown."""
    if label_columns and shown_share is not None:
        batch = hide_some_labels(batch, label_columns, shown_share)
    elif label_columns:
        batch = hide_all_labels(batch, label_columns)
    return drop_edges(batch, edge_dropout) if edge_dropout else batch


def perhaps_without_positions(batch: Batch, columns: range, rate: float) -> Batch:
    """All at once, as they are all unknown in a new graph."""
    if not columns or torch.rand(()) >= rate:
        return batch
    return batch.cached(_without_positions, columns, batch.rows)


def _without_positions(batch: Batch, columns: range, _rows: object) -> Batch:
    structure = with_zeros(batch.extras["structure"], POSITION_COLUMNS)
    return replace(
        batch, x=with_zeros(batch.x, columns), extras=batch.extras | {"structure": structure}, cache={}
    )


def drop_edges(batch: Batch, rate: float) -> Batch:
    """DropEdge (Rong et al., 2020). Those that stay weigh more, so that sums keep their expected value."""
    edges = batch.edge_index
    kept = (torch.rand(edges.shape[1], device=edges.device) >= rate).nonzero()[:, 0]
    weights = (
        torch.ones(len(kept), device=kept.device) if batch.edge_weight is None else batch.edge_weight[kept]
    )
    return replace(
        batch,
        edge_index=edges.index_select(1, kept),
        edge_attr=None if batch.edge_attr is None else batch.edge_attr[kept],
        edge_weight=weights / (1 - rate),
        reach=batch.reach and [(nodes, int((kept < count).sum())) for nodes, count in batch.reach],
        cache={},
        edge_cache={},
    )


def hide_some_labels(batch: Batch, columns: int, shown_share: float) -> Batch:
    """Each row's label is either in the input or in the loss, never in both."""
    assert batch.rows is not None and batch.y is not None
    is_shown = torch.rand(len(batch.rows), device=batch.rows.device) < shown_share
    hidden = is_shown.new_zeros(batch.num_nodes).index_put_((batch.rows,), ~is_shown)
    x = without_labels(batch.x, columns, hidden)
    return replace(batch, x=x, y=batch.y.masked_fill(is_shown, -1), cache={})


def hide_all_labels(batch: Batch, columns: int) -> Batch:
    core = batch.core and hide_all_labels(batch.core, columns)
    return replace(batch, x=without_labels(batch.x, columns), core=core, cache={})
