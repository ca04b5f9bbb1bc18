"""The one kind of thing that the verbs fit, score, save and load."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, get_args

from torch import Tensor

from vecformer_cli.core import Configurable, Kind, Level, Task, VecformerError, Widths
from vecformer_cli.datasets.base import Subset
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.settings.request import OnEpoch, Request
from vecformer_cli.settings.resolved import Settings
from vecformer_cli.training.loop import Record, StageTrainer
from vecformer_cli.training.storage import read_saved, write_tensors


class Context(NamedTuple):
    """What a long fit may use."""

    folder: Path | None = None  # for checkpoints, from which it goes on if they are there
    on_epoch: OnEpoch = lambda *_: None
    with_team: Callable[[StageTrainer], AbstractContextManager[None]] = lambda _: nullcontext()


class Size(NamedTuple):
    input_params: int | None = None  # those that only read the features
    shape: str = ""


class Estimator(Configurable, ABC):
    """A model that is no network needs only `fit` and `predict`, and keeps what it learns in `state`."""

    levels: ClassVar[frozenset[Level]] = frozenset({"node"})  # the tasks that it supports, as is the next
    kinds: ClassVar[tuple[Kind, ...]] = get_args(Kind)
    files: ClassVar[tuple[str, ...]] = ("estimator.safetensors",)  # that `save` writes
    in_batches: ClassVar[bool] = False  # whether it heeds the section `batches`

    def __init__(self, features: Widths, task: Task, options: Any) -> None:
        self.features, self.task, self.options = features, task, options
        self.state: dict[str, Tensor] = {}
        self.histories: dict[str, list[Record]] = {}  # by stage, if it is trained in epochs

    def __str__(self) -> str:
        return "no network"

    @abstractmethod
    def fit(self, train: Subset, valid: Subset, context: Context) -> None:
        """The graphs have no label but those of these rows. A quantity is standardised."""

    @abstractmethod
    def predict(self, subset: Subset) -> Tensor:
        """Rows × outputs, on the CPU: logits, or standardised quantities."""

    def save(self, folder: Path) -> None:
        write_tensors(folder / self.files[0], self.state)

    def load(self, folder: Path) -> None:
        self.state = read_saved(folder, self.files[0])[0]

    def embed(self, subset: Subset, *, codes: bool) -> Tensor:
        raise VecformerError("This model has no embeddings. Train a network, such as vecformer.")

    # How it is set up, in this order. Only one with several sections of settings need override these.

    @classmethod
    def declare(cls, settings: Settings, level: Level, *shared: Mapping[str, Any]) -> Settings:
        """With its own sections, and its defaults on top of the `shared` ones."""
        run = settings.run
        if settings.verb == "pretrain" or run.encoder or run.readout:
            raise VecformerError(f"{run.model} is no network, so it has no parts and nothing to pretrain.")
        return settings.with_defaults(*shared).with_section("model", cls.options_class)

    @classmethod
    def suit(cls, settings: Settings, data: EncodedData, request: Request) -> Settings:
        """With what the data and the machine decide."""
        if (task := data.task).level not in cls.levels or task.kind not in cls.kinds:
            raise VecformerError(f"{settings.run.model} cannot do a {task.kind} task on {task.level}s.")
        return settings

    @classmethod
    def create(cls, settings: Settings, features: Widths, task: Task) -> Self:
        return cls(features, task, settings["model"])

    def attach(self, settings: Settings, data: EncodedData, request: Request) -> None:
        """Called before it is given subsets of new data."""

    # What reports and studies ask. Each has an answer that suits a model without epochs or layers.

    @property
    def params(self) -> int:
        return sum(value.numel() for value in self.state.values())

    def size(self) -> Size:
        return Size()

    def estimate_seconds(self, train: Subset, valid: Subset) -> tuple[float, float]:
        """The least and the most that a fit takes. It may spoil the estimator."""
        return 0, 0

    def smoothing(self, subset: Subset) -> list[float]:
        """Each layer's mean average distance."""
        return []

    def attention_weights(self, subset: Subset) -> Tensor | None:
        """Rows × heads × keys of its last global attention, for the first of the rows."""
        return None
