"""EERM (Wu et al., 2022, arXiv:2202.02466): K editors rewire the graph into environments of their own making.

    the editors, by REINFORCE, raise Var_k(R_k);   the model lowers mean_k(R_k) + λ Var_k(R_k)

Departures: the paper's editor holds a weight for every pair of nodes. Here it scores a pair from the two
nodes' features, and each node chooses among a few of its own edges (to drop) and a few random nodes (to
link). The reward is taken relative to its moving average. Positional encodings stay those of the real graph.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.hops import HOP
from vecformer_cli.plugin import (
    MAIN,
    Batch,
    Model,
    Objective,
    Options,
    SparsePattern,
    Task,
    Widths,
    entry_dots,
    graph_spans,
    project_features,
    supervised_loss,
    with_aux_loss,
)

EDITORS = "editors"
CANDIDATES, RANK = 4, 8  # per node and kind of edit; the width of the vectors that score a pair
_MEMORY = 0.9  # of the reward's average


class EERMOptions(Options):
    penalty: float = Field(1, ge=0)  # λ
    views: int = Field(3, ge=2, le=64)  # K
    edits: int = Field(1, ge=1, le=64)  # per node
    ranges: ClassVar = {"penalty": (0.1, 100.0)}


def _edges_into(batch: Batch) -> SparsePattern:
    """Per node, the numbers of its edges."""
    targets = batch.edge_index[1]
    numbers = torch.arange(len(targets), device=targets.device)
    return SparsePattern.sort(targets, numbers, (batch.num_nodes, len(targets)))[0]


def _rewired(batch: Batch, dropped: Tensor, added: Tensor) -> Batch:
    """A new edge has the weight 1 and features of 0."""
    kept = torch.ones_like(batch.edge_index[0], dtype=torch.bool).index_fill_(0, dropped, False)

    def edited(values: Tensor | None, new: float) -> Tensor | None:
        if values is None:
            return None
        return torch.cat([values[kept], values.new_full((added.shape[1], *values.shape[1:]), new)])

    return replace(
        batch,
        edge_index=torch.cat([batch.edge_index[:, kept], added], 1),
        edge_attr=edited(batch.edge_attr, 0),
        edge_weight=edited(batch.edge_weight, 1),
        extras={name: values for name, values in batch.extras.items() if not name.startswith(HOP)},
        reach=None,
        degrees=None,
        cache={},
        edge_cache={},
    )


class Editor(nn.Module):
    def __init__(self, features: Widths, edits: int) -> None:
        super().__init__()
        self.edits, self.ends = edits, nn.Linear(features.node, 3 * RANK)

    def forward(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The edited graph, and the log-probability of its edits."""
        (first, size), into = graph_spans(batch), batch.cached_for_edges(_edges_into)
        count, draws = len(size), torch.randint(2**62, (2, len(size), CANDIDATES), device=size.device)
        strangers = first[:, None] + draws[0] % size[:, None]
        # A node without edges is given another's, or the spare last entry, and may not choose it.
        places = into.row_starts[:-1, None] + draws[1] % into.counts.clamp(min=1)[:, None]
        edges = F.pad(into.columns, (0, 1))[places]
        candidates = torch.cat([strangers, count + F.pad(batch.edge_index[0], (0, 1))[edges]], 1)
        own, to_link, to_drop = project_features(batch, self.ends.weight, self.ends.bias).tanh().chunk(3, 1)
        starts = 2 * CANDIDATES * torch.arange(count + 1, device=size.device)
        pairs = SparsePattern(starts, candidates.flatten(), 2 * count)
        scores = entry_dots(pairs, own, torch.cat([to_link, to_drop])).view(count, -1)
        is_barred = (candidates >= count) & (into.counts == 0)[:, None]
        log_p = scores.masked_fill(is_barred, -torch.inf).log_softmax(1)
        choices = torch.multinomial(log_p.detach().exp(), self.edits, replacement=True)
        chosen, links = torch.cat([strangers, edges], 1).gather(1, choices), choices < CANDIDATES
        added = torch.stack([chosen[links], links.nonzero()[:, 0]])
        return _rewired(batch, chosen[~links], added), log_p.gather(1, choices).sum()


class EERM(Objective):
    """Equal risk on graphs that adversaries rewire."""

    options_class = EERMOptions
    levels = frozenset({"node"})
    reads_other_nodes, footprint = True, 3
    usual_variance: Tensor

    def __init__(self, model: Model, features: Widths, task: Task, options: EERMOptions) -> None:
        super().__init__(model, features, task, options)
        self.editors = nn.ModuleList(Editor(features, options.edits) for _ in range(options.views))
        self.register_buffer("usual_variance", torch.zeros(()))

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return {MAIN: list(self.model.parameters()), EDITORS: list(self.editors.parameters())}

    def forward(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        assert batch.y is not None
        views, log_p = zip(*(editor(batch) for editor in self.editors), strict=True)
        outputs = [self.model(view, view.rows) for view in views]
        risks = torch.stack([supervised_loss(self.task, output.logits, batch.y) for output in outputs])
        variance = risks.var()
        self.usual_variance.lerp_(variance.detach(), 1 - _MEMORY)
        self.log(penalty=variance)
        shortfall = 1 - variance.detach() / self.usual_variance.clamp(min=1e-20)
        yield EDITORS, shortfall * torch.stack(log_p).sum()
        mean_risk = torch.stack(list(map(with_aux_loss, risks, outputs))).mean()
        yield MAIN, mean_risk + self.options.penalty * variance
