"""Stage 1 of VecFormer: equation 8, in time and memory linear in nodes plus edges.

The three decoders are single linear layers (appendix A). The structure term is a sum over N² pairs
where the other two are means, so it is divided by the number of pairs.

Two departures, each an option: the structure term weighs edges and non-edges equally, and a fourth
term spreads the nodes over the codes, of which equation 8 alone leaves only a few in use.

On a CPU, each step estimates the loss of a large graph from a random share of its nodes and the edges
among them. The encoder still sees the whole graph.
"""

from collections.abc import Iterator
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from vecformer_cli.core import Batch, Options, Task, VecformerError, Widths
from vecformer_cli.datasets import smoothing
from vecformer_cli.models.base import EncoderReadout, Model
from vecformer_cli.models.encoders.neighbours import neighbours
from vecformer_cli.models.features import project_features
from vecformer_cli.models.graphs import graph_spans
from vecformer_cli.models.quantiser import Quantiser
from vecformer_cli.ops.dense import Linear, linear
from vecformer_cli.ops.sparse import SparsePattern, entry_dots, row_dots, squared_norms, take_rows
from vecformer_cli.training.batches import SUMMARIES
from vecformer_cli.training.objectives.base import MAIN, Objective
from vecformer_cli.training.objectives.code_use import code_use, spread_loss

FEWEST_NODES_DRAWN = 2048
_TINY = 1e-12  # the least squared norm that is divided by


class ReconstructionOptions(Options):
    feature_gamma: float = Field(2.0, ge=1)  # γ_f
    graph_gamma: float = Field(2.0, ge=1)  # γ_g
    feature_target: Literal["raw", "smoothed"] = "raw"
    structure_weighting: Literal["uniform", "balanced"] = "balanced"
    spread_weight: float = Field(1.0, ge=0)
    pairs_per_node: int = Field(1, ge=1, le=1024)
    loss_share: float = Field(0.33, gt=0, le=1)


class Reconstruction(Objective):
    """Rebuild the features, the edges and the encoder's output from the tokens."""

    replayable = True
    options_class = ReconstructionOptions
    uses_labels = False

    def __init__(self, model: Model, features: Widths, task: Task, options: ReconstructionOptions) -> None:
        super().__init__(model, features, task, options)
        if not (
            isinstance(model, EncoderReadout)
            and isinstance(getattr(model.readout, "quantiser", None), Quantiser)
        ):
            raise VecformerError(
                "The objective 'reconstruction' needs codebooks. Use --readout token-attention."
            )
        width = model.encoder.width
        self.feature_decoder = Linear(
            width, features.node if options.feature_target == "raw" else smoothing.WIDTH
        )
        self.structure_decoder = Linear(width, width)
        self.graph_decoder = Linear(width, width)

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        # A call of its own, so that its large locals die before the backward pass.
        losses = self._losses(batch)
        self.log(**losses)
        yield MAIN, torch.stack(list(losses.values())).sum()

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        options: ReconstructionOptions = self.options
        encoder, quantiser = map(self.model.get_submodule, ("encoder", "readout.quantiser"))
        h, batch = encoder(batch, batch.rows if batch.core else None), batch.core or batch
        drawn = max(round(options.loss_share * len(h)), FEWEST_NODES_DRAWN)
        if drawn < len(h) and h.is_cpu and self.task.level == "node":
            nodes = torch.randperm(len(h))[:drawn].sort().values
            h, batch = h.index_select(0, nodes), induced(batch, nodes, options.feature_target == "raw")
        h, f, s, g, feature_assignment, structure_assignment = quantiser(h, batch.extras.get("structure"))
        self.log(**code_use("feature", feature_assignment), **code_use("structure", structure_assignment))
        if options.feature_target == "raw":
            of_features = feature_loss(batch, f, self.feature_decoder, options.feature_gamma)
        else:
            of_features = graph_loss(batch.extras["smoothed"], self.feature_decoder(f), options.feature_gamma)
        losses = {
            "feature_loss": of_features,
            "structure_loss": structure_loss(batch, self.structure_decoder(s), options),
            # The target is detached, or the loss would pull h towards whatever the tokens can express.
            "graph_loss": graph_loss(h.detach(), self.graph_decoder(g), options.graph_gamma),
        }
        if options.spread_weight:
            spread = spread_loss(feature_assignment) + spread_loss(structure_assignment)
            losses["spread_loss"] = options.spread_weight * spread
        return losses


def induced(batch: Batch, nodes: Tensor, with_features: bool = True) -> Batch:
    """The ascending `nodes` with their features and the edges among them."""
    place = torch.full((batch.num_nodes,), -1).index_copy_(0, nodes, torch.arange(len(nodes)))
    into = neighbours(batch, None, self_loops=False).select(nodes)
    sources = place.index_select(0, into.columns)
    edges = torch.stack([sources, into.rows]).index_select(1, (sources >= 0).nonzero()[:, 0])
    graph_index = None if batch.graph_index is None else batch.graph_index[nodes]
    x = take_rows(batch.x, nodes) if with_features else torch.empty(len(nodes), 0)
    extras = {name: batch.extras[name][nodes] for name in SUMMARIES if name in batch.extras}
    return Batch(x, edges, graph_index=graph_index, extras=extras)


def scaled_cosine_error(dots: Tensor, target_squares: Tensor, guess_squares: Tensor, gamma: float) -> Tensor:
    """The mean of (1 − cos)^γ over the rows whose target is not all zero, and so has a direction."""
    cosines = dots * target_squares.clamp(min=_TINY).rsqrt() * guess_squares.clamp(min=_TINY).rsqrt()
    counted = target_squares > 0
    return ((1 - cosines).clamp(min=0) ** gamma * counted).sum() / counted.sum().clamp(min=1)


def feature_loss(batch: Batch, f: Tensor, decoder: nn.Linear, gamma: float) -> Tensor:
    """x̂ = W f + b is never built: x·x̂ = (xW)·f + x·b, and ‖x̂‖² = f (WᵀW) fᵀ + 2 f·(Wᵀb) + b·b."""
    w, b = decoder.weight, decoder.bias
    dots = row_dots(project_features(batch, w.T), f) + project_features(batch, b[None])[:, 0]
    squares = row_dots(linear(f, w.T @ w, 2 * b @ w), f) + b @ b
    return scaled_cosine_error(dots, batch.cached(_squared_feature_norms), squares, gamma)


def _squared_feature_norms(batch: Batch) -> Tensor:
    if batch.x.is_sparse_csr:
        return torch.segment_reduce(
            batch.x.values().square(), "sum", offsets=batch.x.crow_indices(), unsafe=True
        )
    return squared_norms(batch.x)


def graph_loss(h: Tensor, h_hat: Tensor, gamma: float) -> Tensor:
    return scaled_cosine_error(row_dots(h, h_hat), squared_norms(h), squared_norms(h_hat), gamma)


def structure_loss(batch: Batch, y_hat: Tensor, options: ReconstructionOptions) -> Tensor:
    """‖A − σ(ŶŶᵀ)‖² = Σ_edges (1 − σ)² + (Σ_pairs σ² − Σ_edges σ²), over the pairs within each graph.

    The sums over edges are exact. That over pairs is estimated without bias from sampled partners.
    """
    on_edges = entry_dots(neighbours(batch, None, self_loops=False), y_hat, y_hat).sigmoid()
    first, size = graph_spans(batch)
    over_pairs, one_each = y_hat.new_zeros(()), torch.arange(len(size) + 1, device=size.device)
    for _ in range(options.pairs_per_node):
        partners = first + torch.randint_like(size, 2**62) % size
        on_partners = entry_dots(SparsePattern(one_each, partners, len(size)), y_hat, y_hat).sigmoid()
        over_pairs = over_pairs + (size * on_partners.square()).sum() / options.pairs_per_node
    edge_error, non_edge_error = (1 - on_edges).square().sum(), over_pairs - on_edges.square().sum()
    edges, pairs = len(on_edges), size.sum()
    if options.structure_weighting == "uniform":
        return (edge_error + non_edge_error) / pairs
    # In a sparse graph the uniform mean is nearly all non-edges; here the edges weigh as much as they do.
    return (edge_error / max(edges, 1) + non_edge_error / (pairs - edges).clamp(min=1)) / 2
