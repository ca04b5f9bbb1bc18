"""What can be read from a model, for the rows of a batch."""

from typing import cast

import torch
from torch import Tensor

from vecformer_cli.core import Batch, VecformerError
from vecformer_cli.models.base import EncoderReadout, Model
from vecformer_cli.models.graphs import pool
from vecformer_cli.models.readouts.token_attention import TokenAttentionReadout
from vecformer_cli.models.smoothing import mean_average_distance
from vecformer_cli.ops.dense import take


def logits(model: Model, batch: Batch) -> Tensor:
    return model(batch, batch.rows).logits.float()


def attention_weights(model: Model, batch: Batch) -> Tensor:
    assert batch.rows is not None
    return model.attention_weights(batch, batch.rows).float()


def distances_by_layer(model: Model, batch: Batch) -> list[Tensor]:
    return [mean_average_distance(h, batch) for h in model.layer_outputs(batch)]


def hidden(model: Model, batch: Batch) -> Tensor:
    return model(batch, batch.rows).hidden.float()


def encoded(model: Model, batch: Batch) -> Tensor:
    if not isinstance(model, EncoderReadout):
        return hidden(model, batch)
    h = model.encoder(batch).float()
    return take(h if batch.graph_index is None else pool(h, batch, "mean"), batch.rows)


def has_codebooks(model: Model) -> bool:
    return isinstance(getattr(model, "readout", None), TokenAttentionReadout)


def assignments(model: Model, batch: Batch) -> list[Tensor]:
    """For each codebook, the weight of each of its codes."""
    if not has_codebooks(model) or batch.graph_index is not None:
        raise VecformerError("--codes needs a model with codebooks on a node task. Leave it out.")
    tokens = cast(TokenAttentionReadout, model.readout).tokens(encoded(model, batch), batch, batch.rows)
    return [torch.cat(book).float() for book in (tokens.feature_assignment, tokens.structure_assignment)]


def codes(model: Model, batch: Batch) -> Tensor:
    """The code with the most weight in each codebook."""
    return torch.stack([book.argmax(1) for book in assignments(model, batch)], 1)
