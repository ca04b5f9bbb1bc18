"""The types that every layer shares. Importing them does not import torch."""

from __future__ import annotations

import ast
import gc
import inspect
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from vecformer_cli.spelling import for_caller

if TYPE_CHECKING:
    from torch import Tensor


# Control codes but the line break, the marks that reorder text, and a file name's undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With what a terminal would obey spelt out, as in `\\x1b`. Line breaks stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(name: object) -> str:
    """The same for a name or a cell, whose line breaks are spelt out too."""
    return printable(str(name)).replace("\n", r"\n")


def shell_word(value: object) -> str:
    """As one word of a suggested command, which can be shown and pasted whatever it holds."""
    if one_line(text := str(value)) == text:
        return shlex.quote(text)
    return "$'" + repr(os.fsencode(text) + b'"')[2:-2] + "'"  # the " makes repr escape each '


def _printable_record(name: str | None, *arguments: Any, **keywords: Any) -> logging.LogRecord:
    """A factory, since a logger's filter does not see the records of the loggers below it."""
    record = _make_record(name, *arguments, **keywords)
    if name and name.startswith("vecformer_cli"):
        record.msg, record.args = printable(for_caller(record.getMessage())), ()
    return record


_make_record = logging.getLogRecordFactory()
logging.setLogRecordFactory(_printable_record)


class VecformerError(Exception):
    """A fault that the user can mend. Its message names the cause and the fix, and is all that is shown."""

    def __str__(self) -> str:
        return printable(for_caller(super().__str__()))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The nearest known name as a sentence to append, or nothing if none is near."""
    spelling = {each.lower(): each for each in known}
    matches = get_close_matches(name.lower(), spelling, n=1)
    return f" Did you mean '{spelling[matches[0]]}'?" if matches else ""


def plain(name: object) -> str:
    """A name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def some_of(names: Iterable[object], most: int = 20) -> str:
    """The first few as a list for a message."""
    texts = list(names)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(one_line, texts[:most])) + more if texts else "none"


def plugin_log(module: str) -> logging.Logger:
    """A logger whose notes the commands show."""
    return logging.getLogger(f"vecformer_cli.{module}")


def lazy_exports(package: str, modules: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A `__getattr__` that imports each name on first use: from the submodule that `modules` gives, or else
    from where the package's own source imports it for type checkers."""
    homes = {name: f"{package}.{module}" for name, module in (modules or {}).items()} or {
        alias.name: str(line.module)
        for line in ast.walk(ast.parse(inspect.getsource(sys.modules[package])))
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        was_collecting = gc.isenabled()
        gc.disable()  # scanning the lasting objects that large libraries make takes a fifth of their import
        try:
            return getattr(import_module(homes[name]), name)
        finally:
            if was_collecting:
                gc.enable()

    return find


class Options(BaseModel):
    """Base of every component's settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    ranges: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """More settings for `tune` to vary: whole numbers evenly, others on a log scale."""


class Configurable:
    """A component. It names its options class, and is handed an instance of that and no other setting."""

    options_class: ClassVar[type[Options]] = Options
    replayable: ClassVar[bool] = False
    """Whether a GPU may replay its step without running its Python: it reads no value back, draws nothing on
    the CPU and keeps no state outside tensors. This is not inherited."""


Level = Literal["node", "graph"]
Kind = Literal["multiclass", "binary", "multilabel", "regression"]


@dataclass(frozen=True)
class Task:
    """What is predicted.

    Multiclass and binary labels are class indices, with -1 for none, and get one logit per class.
    Multilabel and regression labels are one float column per output, with NaN for none.
    """

    kind: Kind
    outputs: tuple[str, ...]  # the names of the classes or columns
    level: Level = "node"
    positive: int = 1  # of two classes, the one that a ranking is to find

    @property
    def has_classes(self) -> bool:
        return self.kind in ("multiclass", "binary")

    @property
    def positive_class(self) -> str | None:
        return self.outputs[self.positive] if self.kind == "binary" else None

    @classmethod
    def of_classes(cls, names: Iterable[object], level: Level = "node") -> Task:
        outputs = tuple(map(str, names))
        return cls("binary" if len(outputs) == 2 else "multiclass", outputs, level)


class Widths(NamedTuple):
    """How many features each node and each edge has."""

    node: int
    edge: int = 0


class Prior(NamedTuple):
    """A guess that every model starts from: the prediction is `logits + gain · the model's logits`."""

    logits: Tensor  # one row per row of the batch
    gain: float


@dataclass
class Batch:
    """A graph and the rows to predict in it.

    `y`, `environment` and `group` hold one entry per entry of `rows`, so a training batch carries no
    label but the training ones. Rows are nodes in a node task and graphs in a graph task.
    """

    x: Tensor  # nodes × features, dense or sparse CSR
    edge_index: Tensor  # 2 × edges, source then target
    rows: Tensor | None = None
    y: Tensor | None = None
    environment: Tensor | None = None
    group: Tensor | None = None
    edge_attr: Tensor | None = None  # edges × features
    edge_weight: Tensor | None = None  # positive, one per edge
    graph_index: Tensor | None = None  # each node's graph, ascending, where there are several
    extras: dict[str, Tensor] = field(
        default_factory=dict
    )  # the graph's summaries, and what `Model.prepare` adds
    dense_columns: int = 0  # how many of the last columns of a sparse `x` are faster to multiply as dense
    prior: Prior | None = None
    # In a part of a large graph. Its edges are then sorted by target, and none is a self-loop.
    reach: list[tuple[int, int]] | None = None  # per layer from the last: the nodes and edges that it needs
    degrees: Tensor | None = None  # the weight of all edges into each node, those left out included
    core: Batch | None = None  # the rows alone with some of their edges, if other nodes lack neighbours
    encoded: Tensor | None = None  # the encoder's output, if it was computed layer by layer
    cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    edge_cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def num_nodes(self) -> int:
        return self.x.shape[0]

    def cached[T](self, build: Callable[..., T], *arguments: Hashable) -> T:
        """`build(self, *arguments)`, computed once per graph. Tensor arguments are compared by identity."""
        return self._once(self.cache, build, arguments)

    def cached_for_edges[T](self, build: Callable[..., T], *arguments: Hashable) -> T:
        """The same for what the edges alone decide. Batches that differ only in features share it."""
        return self._once(self.edge_cache, build, arguments)

    def _once[T](
        self, cache: dict[Hashable, Any], build: Callable[..., T], arguments: tuple[Hashable, ...]
    ) -> T:
        if (build, *arguments) not in cache:
            cache[build, *arguments] = build(self, *arguments)
        return cache[build, *arguments]


class Output(NamedTuple):
    logits: Tensor  # rows × outputs
    hidden: Tensor  # rows × width: what the classifier read
    aux_loss: Tensor | None = None  # added to the supervised loss


class Predictions(NamedTuple):
    """What a metric scores: on the CPU, one entry per row."""

    task: Task
    logits: Tensor
    y: Tensor
    group: Tensor | None = None  # for a metric that is taken per group

    def by_column(self) -> tuple[Tensor, Tensor]:
        """Scores and labels with one column per question. Two classes are one question."""
        if self.task.kind == "binary":  # the logits' difference, as probabilities saturate into ties
            sign = 1 if self.task.positive else -1
            return sign * self.logits.diff(dim=1), (self.y[:, None] == self.task.positive).float()
        return self.logits, self.y


def _split_at_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]  # a setting such as a,b


class Stage(Options):
    """One pass of the training loop. A model's stages are also the defaults of the user's settings."""

    objective: str = "supervised"
    trainable: Names = Field(("*",), min_length=1)
    """Glob patterns over the model's parameter names."""
    epochs: int = Field(500, ge=0, le=100_000)
    monitor: str = "default"
    """The validation metric that picks the best epoch: the dataset's first, a name, or `none` (the last)."""
    patience: int = Field(100, ge=0)
    """Stop after this many epochs without a better score. 0 never stops early."""
    lr: float = Field(0.002, gt=0, le=1e30)
    schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` lowers the rate each epoch, towards 0 at the epoch limit."""
    weight_decay: float = Field(5e-4, ge=0, le=1e30)
    undecayed: Names = ()
    """Glob patterns over the names of the parameters that weight decay spares."""
    edge_dropout: float = Field(0, ge=0, lt=1)
    """Each training step leaves out this share of the edges."""
    self_training: bool = False
    """Where labels are few, they are first spread to all nodes, which then train too."""
    averaging: float = Field(0, ge=0, lt=1)
    """What is validated and kept is a moving average of the weights, which keeps this share each epoch."""

    def is_over(self, history: list[dict[str, Any]]) -> bool:
        waited = len(history) - history[-1]["best_epoch"] if history else 0
        return len(history) >= self.epochs or 0 < self.patience <= waited
