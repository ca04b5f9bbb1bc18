"""VQGraph (Yang et al., 2024, arXiv:2308.02117): a GNN with a codebook teaches a perceptron, which predicts.

    teacher (the stage `pretrain`): GraphSAGE, then the nearest code by cosine, from which it predicts the
        label and rebuilds the features and the edges
    student: the label, plus the KL divergence from the teacher's soft labels and from its soft code
        assignments at temperature τ, on every node

Only the student counts as parameters. Departures: the edge loss is estimated from sampled pairs, and there
are hundreds of codes where the paper has thousands.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vecformer_baselines.parts.centroids import Centroids
from vecformer_cli.plugin import (
    MLP,
    SAGE,
    Batch,
    Dropout,
    Linear,
    Model,
    Output,
    ReconstructionOptions,
    StackOptions,
    Stage,
    Task,
    VecformerError,
    Widths,
    feature_loss,
    structure_loss,
    take,
)

COMMITMENT, REBUILDING = 0.25, 0.1  # the weights of the teacher's own losses


class VQGraphOptions(StackOptions):
    centroids: int = Field(256, ge=1, le=65_536)
    temperature: float = Field(4, gt=0)  # τ
    soft_labels: float = Field(1, ge=0)  # the weights of the two divergences
    soft_codes: float = Field(0.1, ge=0)
    ranges: ClassVar = {"soft_labels": (0.1, 10.0), "soft_codes": (0.001, 1.0)}


class Teacher(nn.Module):
    def __init__(self, features: Widths, task: Task, options: VQGraphOptions) -> None:
        super().__init__()
        width = options.hidden
        self.gnn, self.codebook = SAGE(features, options), Centroids(options.centroids, width)
        self.feature_decoder, self.edge_decoder = nn.Linear(width, features.node), Linear(width, width)
        self.classifier = Linear(width, len(task.outputs))

    def on_sphere(self, h: Tensor) -> Tensor:
        """With unit variance per coordinate, so that distance follows the cosine."""
        return F.layer_norm(h.float(), h.shape[1:])

    def forward(self, batch: Batch) -> tuple[Output, Tensor]:
        """For every node; and its closeness to each code."""
        h = self.on_sphere(self.gnn(batch))
        if self.training:
            self.codebook.follow(h)
        closeness = self.codebook.closeness(h.detach())
        codes = self.codebook.means[closeness.argmax(1)]
        quantised, own_loss = h + (codes - h).detach(), None  # the gradient passes straight through
        if self.training:
            edges = self.edge_decoder(quantised).float() / h.shape[1] ** 0.5
            rebuilding = feature_loss(batch, quantised, self.feature_decoder, 2)
            rebuilding = rebuilding + structure_loss(batch, edges, ReconstructionOptions())
            own_loss = REBUILDING * rebuilding + COMMITMENT * F.mse_loss(h, codes)
        return Output(self.classifier(quantised), quantised, own_loss), closeness


def divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """KL(softmax(teacher) ‖ softmax(student)), averaged over the rows."""
    log_q, log_p = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
    return F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


class VQGraph(Model):
    """A perceptron distilled from a GNN's labels and codes."""

    options_class = VQGraphOptions
    footprint = 2
    stages: ClassVar[Mapping[str, Stage]] = {
        "pretrain": Stage(trainable=("teacher.*",), epochs=200, patience=50),
        "finetune": Stage(trainable=("student.*", "classifier.*")),
    }

    def __init__(self, features: Widths, task: Task, options: VQGraphOptions) -> None:
        super().__init__()
        self.task, self.options, self.width = task, options, options.hidden
        self.teacher, self.student = Teacher(features, task, options), MLP(features, options)
        self.dropout, self.classifier = Dropout(options.dropout), Linear(self.width, len(task.outputs))
        self.enter("finetune")

    def enter(self, stage: str) -> None:
        self.is_teaching = stage == "pretrain"
        self.requires_grad_(not self.is_teaching).teacher.requires_grad_(self.is_teaching)

    @property
    def hops(self) -> int:
        return self.options.layers if self.is_teaching or self.training else 0

    def forward(self, batch: Batch, rows: Tensor | None = None) -> Output:
        if self.is_teaching:
            output, _ = self.teacher(batch)
            return Output(take(output.logits, rows), take(output.hidden, rows), output.aux_loss)
        if not self.training:
            h = self.student(batch, rows)
            return Output(self.classifier(h), h)
        # In a part of a large graph, only the rows have the neighbours that the teacher needs.
        taught = batch.rows if batch.reach and len(batch.reach) == self.options.layers else None
        h = self.student(batch)
        logits = self.classifier(self.dropout(h))
        return Output(take(logits, rows), take(h, rows), self._distillation(batch, h, logits, taught))

    def _distillation(self, batch: Batch, h: Tensor, logits: Tensor, nodes: Tensor | None) -> Tensor:
        options, closeness = self.options, self.teacher.codebook.closeness(self.teacher.on_sphere(h))
        logits, closeness, their_logits, their_closeness = (
            take(each, nodes) for each in (logits, closeness, *batch.cached(self._lesson))
        )
        if self.task.has_classes:
            labels = divergence(logits, their_logits)
        elif self.task.kind == "multilabel":
            labels = F.binary_cross_entropy_with_logits(logits.float(), their_logits.float().sigmoid())
        else:
            labels = F.mse_loss(logits.float(), their_logits.float())
        codes = divergence(closeness / options.temperature, their_closeness / options.temperature)
        return options.soft_labels * labels + options.soft_codes * codes

    @torch.no_grad()
    def _lesson(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if not self.teacher.codebook.shares.any():
            raise VecformerError("vqgraph's teacher is untrained. Raise --pretrain-epochs.")
        output, closeness = self.teacher.eval()(batch)
        return output.logits, closeness
