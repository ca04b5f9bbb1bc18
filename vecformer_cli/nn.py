"""VecFormer as a plain `nn.Module`, for a training loop of your own."""

from typing import Any

import torch
from torch import Tensor, nn

from vecformer_cli import registry
from vecformer_cli.core import Batch, Task, VecformerError, Widths
from vecformer_cli.models.base import Encoder, EncoderReadout
from vecformer_cli.models.readouts.token_attention import TokenAttentionOptions, TokenAttentionReadout
from vecformer_cli.settings.layers import Layer
from vecformer_cli.settings.resolved import Settings
from vecformer_cli.training.objectives.reconstruction import Reconstruction, ReconstructionOptions


class VecFormer(nn.Module):
    """`VecFormer(features, classes, hidden=64, codes=128)`. The keywords are the settings of the encoder, the
    readout and the reconstruction. `x` may be dense or sparse CSR, and is used as it is."""

    def __init__(self, in_channels: int, out_channels: int, encoder: str = "gat", **settings: Any) -> None:
        super().__init__()
        kind, given = registry.encoders.load(encoder, Encoder), Settings((Layer.of(settings, "setting"),))
        given = given.with_section("encoder", kind.options_class).with_section(
            "readout", TokenAttentionOptions
        )
        given = given.with_section("reconstruction", ReconstructionOptions)
        given.require_all_used("VecFormer")
        features, task = Widths(in_channels), Task.of_classes(range(out_channels))
        first = kind(features, given["encoder"])
        model = EncoderReadout(first, TokenAttentionReadout(first.width, task, given["readout"]))
        self.with_decoders = Reconstruction(model, features, task, given["reconstruction"])
        self._sorted: Batch | None = None

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Nodes × out_channels logits."""
        return self.with_decoders.model(self._batch(x, edge_index, edge_weight)).logits

    def embed(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """The vectors that the classifier reads."""
        return self.with_decoders.model(self._batch(x, edge_index, edge_weight)).hidden

    def reconstruction_loss(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Stage 1's, which needs no labels."""
        return next(self.with_decoders(self._batch(x, edge_index, edge_weight)))[1]

    def _batch(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Batch:
        """The edges are sorted anew only when they are other edges than last time."""
        if edge_index.numel() and not 0 <= edge_index.min() <= edge_index.max() < len(x):
            raise VecformerError(
                f"edge_index must hold node numbers from 0 to {len(x) - 1}, as x has {len(x)} rows."
            )
        batch, last = Batch(x, edge_index.long(), edge_weight=edge_weight), self._sorted
        if edge_weight is None and not torch.is_inference_mode_enabled():
            if (
                last
                and last.num_nodes == len(x)
                and last.edge_index.device == edge_index.device
                and torch.equal(last.edge_index, batch.edge_index)
            ):
                batch.edge_cache = last.edge_cache
            else:
                self._sorted = Batch(
                    torch.empty(len(x), 0), batch.edge_index.clone(), edge_cache=batch.edge_cache
                )
        batch.extras = self.with_decoders.model.prepare(batch)
        return batch
