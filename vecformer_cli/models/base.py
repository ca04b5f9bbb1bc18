"""What a model, an encoder and a readout must offer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor, nn

from vecformer_cli.core import Batch, Configurable, Level, Output, Stage

MOST_ATTENTION_WEIGHTS = 2**25  # that are built for a report


def rows_that_fit(weights_per_row: int) -> int:
    return max(MOST_ATTENTION_WEIGHTS // weights_per_row, 1)


class Part(nn.Module, Configurable, ABC):
    """What models, encoders and readouts have in common."""

    levels: frozenset[Level] = frozenset({"node"})  # the tasks that it supports
    layerwise: bool = True  # False if a node's output depends on more than its neighbourhood
    attends: bool = False  # whether it offers `attention_weights`
    footprint: ClassVar[float] = 1  # its memory in training, as a multiple of a GAT's of its size

    @property
    def hops(self) -> int | None:
        """How far from its rows a sampled batch must reach, if that is known."""
        return None

    def undecayed(self) -> Iterator[nn.Parameter]:
        """Its parameters that weight decay must spare."""
        yield from ()

    def prepare(self, graph: Batch) -> dict[str, Tensor]:
        """Precompute from a whole graph, which has no labels here; the result becomes `Batch.extras`.

        Each tensor has one row per node. This is rerun on each new graph, so that no weight has the size
        of a graph. It is also the place to refuse a graph, as it runs before anything is trained.
        """
        return {}


class Model(Part):
    """A model that registers whole is built as `cls(features, task, options)`."""

    stages: ClassVar[Mapping[str, Stage]] = {"finetune": Stage()}  # in order; none for a fixed rule
    width: int = 0  # of `Output.hidden`, if it is known

    def enter(self, stage: str) -> None:
        """Called before a stage is trained or loaded. Until then a model acts as in its last stage."""

    @abstractmethod
    def forward(self, batch: Batch, rows: Tensor | None = None) -> Output:
        """Predict `rows`, or every row."""

    def __call__(self, batch: Batch, rows: Tensor | None = None) -> Output:
        output: Output = super().__call__(batch, rows)
        if batch.prior is None:
            return output
        (logits, gain), aux_loss = batch.prior, output.aux_loss
        # The gain shrinks the labels' gradient, which the model's own loss would otherwise swamp.
        return Output(
            logits + gain * output.logits, output.hidden, None if aux_loss is None else gain * aux_loss
        )

    def layer_outputs(self, batch: Batch) -> Iterator[Tensor]:
        """Every node's vector after the input layer and each later one, for reports. It may be left out."""
        yield from ()

    def attention_weights(self, batch: Batch, rows: Tensor) -> Tensor:
        """For reports: rows × heads × keys of its last global attention, for the first `rows_that_fit`."""
        raise NotImplementedError


class Encoder(Part):
    """Built as `cls(features, options)`."""

    levels = frozenset({"node", "graph"})
    width: int

    @abstractmethod
    def forward(self, batch: Batch, nodes: Tensor | None = None) -> Tensor:
        """nodes × width, for `nodes` or for every node."""

    def layer_outputs(self, batch: Batch) -> Iterator[Tensor]:
        """As `Model.layer_outputs`. The last is the encoder's output."""
        yield self(batch)


class Readout(Part):
    """Built as `cls(width, task, options)`. Its stages are those of any model that it ends."""

    stages: ClassVar[Mapping[str, Stage]] = Model.stages
    per_node: bool = True  # False if it needs the vectors of other nodes than those it predicts

    @abstractmethod
    def forward(self, h: Tensor, batch: Batch, rows: Tensor | None) -> Output:
        """Predict `rows`. `h` holds their vectors alone if `per_node`, and otherwise every node's."""

    def layer_outputs(self, h: Tensor, batch: Batch) -> Iterator[Tensor]:
        """As `Model.layer_outputs`, for a readout with layers of its own."""
        yield from ()

    def attention_weights(self, h: Tensor, batch: Batch, rows: Tensor) -> Tensor:
        """As `Model.attention_weights`, with `h` as for `forward`."""
        raise NotImplementedError


class EncoderReadout(Model):
    """Any encoder followed by any readout."""

    replayable = True

    def __init__(self, encoder: Encoder, readout: Readout) -> None:
        super().__init__()
        self.encoder, self.readout, self.width = encoder, readout, encoder.width
        self.levels = encoder.levels & readout.levels
        self.layerwise, self.attends = encoder.layerwise and readout.layerwise, readout.attends

    @property
    def hops(self) -> int | None:
        return self.encoder.hops

    def prepare(self, graph: Batch) -> dict[str, Tensor]:
        return self.encoder.prepare(graph) | self.readout.prepare(graph)

    def forward(self, batch: Batch, rows: Tensor | None = None) -> Output:
        return self.readout(self._encode(batch, rows), batch, rows)

    def attention_weights(self, batch: Batch, rows: Tensor) -> Tensor:
        return self.readout.attention_weights(self._encode(batch, rows), batch, rows)

    def _encode(self, batch: Batch, rows: Tensor | None) -> Tensor:
        return self.encoder(batch, rows if self.readout.per_node else None)

    def layer_outputs(self, batch: Batch) -> Iterator[Tensor]:
        for h in self.encoder.layer_outputs(batch):
            yield h
        yield from self.readout.layer_outputs(h, batch)


@dataclass(frozen=True)
class Preset:
    """A named model: the registry names of an encoder and a readout, or a `whole` class, with settings."""

    encoder: str | None = None
    readout: str | None = None
    graph_readout: str | None = None  # takes the readout's place in a graph task
    whole: type[Model] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    by_level: Mapping[Level, Mapping[str, Any]] = field(default_factory=dict)
    by_dataset: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # tuned for that dataset
    about: str = ""  # a sentence for `vecformer list`, where those of its parts do not say enough
    graph_encoder: str | None = None  # takes the encoder's place in a graph task

    def encoder_for(self, level: Level) -> str | None:
        return (level == "graph" and self.graph_encoder) or self.encoder

    def readout_for(self, level: Level) -> str | None:
        return (level == "graph" and self.graph_readout) or self.readout


def count_parameters(model: nn.Module) -> int:
    """Those that predict. Stage 1's decoders belong to its objective, so they do not count."""
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
