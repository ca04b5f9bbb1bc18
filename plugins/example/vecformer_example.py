"""An encoder that moves each node's vector part of the way to its neighbourhood's mean."""

from pydantic import Field
from torch import Tensor, nn

from vecformer_cli.plugin import Batch, Preset, Stack, StackOptions, aggregate, neighbours, take


class DiffusionOptions(StackOptions):
    step: float = Field(0.8, ge=0, le=1)  # reached by --set step=0.5


class DiffusionLayer(nn.Module):
    def __init__(self, width: int, step: float) -> None:
        super().__init__()
        self.linear, self.step = nn.Linear(width, width), step

    def forward(self, h: Tensor, batch: Batch, nodes: Tensor | None) -> Tensor:
        edges = neighbours(batch, nodes, self_loops=True)
        mean = aggregate(edges, 1 / edges.counts[edges.rows], h)
        return self.linear((1 - self.step) * take(h, nodes) + self.step * mean)


class Diffusion(Stack):
    options_class = DiffusionOptions
    options: DiffusionOptions

    def convolution(self) -> nn.Module:
        return DiffusionLayer(self.width, self.options.step)


DIFFUSION_VECFORMER = Preset("diffusion", "token-attention", settings={"tokens": "16x16"})
