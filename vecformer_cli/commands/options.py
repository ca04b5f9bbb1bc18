"""The flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from vecformer_cli.core import VecformerError

DATA, TABLES, MODEL, TRAINING, RUN = "Data", "Your own graph", "Model", "Training", "Run"
_NOT_SETTINGS = ("data_dir", "config", "out", "resume", "force", "gpu")


def option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


def _column(text: str, metavar: str = "COL") -> Any:
    return option(TABLES, text, metavar=metavar)


def _file(text: str) -> Any:
    return option(TABLES, text, metavar="FILE")


FinetunedRun = Annotated[Path, typer.Argument(help="The folder that finetune named.")]
Dataset = Annotated[str | None, option(DATA, "A name from `vecformer list`, or a path.", metavar="NAME|PATH")]
DataDir = Annotated[Path | None, option(DATA, "Look here for benchmarks. Or VECFORMER_DATA.", metavar="DIR")]
_SPLITS = (
    "One of the data's own, as random or published; 5-fold, 20-per-class, degree, pagerank, locality or an "
    ".npz file; for tables also COL, time:COL or group:COL."
)
Split = Annotated[str | None, option(DATA, _SPLITS, metavar="NAME|FILE|COL")]
Positive = Annotated[
    str | None, option(DATA, "Of two, the class to find. Default: yes, 1, or the rarer.", metavar="CLASS")
]
Gpu = Annotated[int | None, option(RUN, "Run on this GPU; without CUDA, on the CPU.")]
AsJson = Annotated[bool, option(RUN, "Print one JSON object.", "--json")]
OutFile = Annotated[Path | None, option(RUN, "Default: a file in a new folder in runs/.", metavar="FILE")]
ForceFile = Annotated[bool, option(RUN, "Replace this command's earlier file at --out.", "--force")]


@dataclass
class DataFlags:
    """Those of every command that reads data."""

    dataset: Dataset = None
    data_dir: DataDir = None
    nodes: Annotated[Path | None, _file("A table with one row per node.")] = None
    edges: Annotated[Path | None, _file("A table with one row per edge, or an adjacency matrix.")] = None
    features: Annotated[Path | None, _file("More node features: .npy, sparse .npz or JSON.")] = None
    id: Annotated[str | None, _column("The nodes' ids. Default: id, or column 1.")] = None
    label: Annotated[str | None, _column("What to predict.", "COL[,COL]")] = None
    ignore: Annotated[str | None, _column("Columns to leave out.", "COL,COL")] = None
    source: Annotated[str | None, _column("Where an edge starts. Default: column 1.")] = None
    target: Annotated[str | None, _column("Where an edge ends. Default: column 2.")] = None
    weight: Annotated[str | None, _column("The edges' weights.")] = None
    encoding: Annotated[str | None, option(TABLES, "If not UTF-8, as cp1252.", metavar="NAME")] = None
    assignments: Annotated[list[str] | None, option(RUN, "Any setting.", "--set", metavar="KEY=VALUE")] = None
    gpu: Gpu = None
    precision: Annotated[str | None, option(RUN, "auto, fp32 or bf16.")] = None
    as_json: AsJson = False

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of the experiment."""
        flags = {name.replace("pretrain_", "pretrain."): value for name, value in asdict(self).items()}
        del flags["as_json"], flags["assignments"]
        own = {name: flags.pop(name) for name in _NOT_SETTINGS if name in flags}
        given = {name: value for name, value in flags.items() if value is not None}
        return own | {"flags": given, "settings": dict(map(_assignment, self.assignments or ()))}


@dataclass
class SharedFlags(DataFlags):
    """Those of every command that trains."""

    split: Split = None
    positive: Positive = None
    categorical: Annotated[str | None, _column("Columns whose numbers are codes.", "COL,COL")] = None
    environment: Annotated[str | None, _column("Each node's environment, for --objective.")] = None
    task: Annotated[str | None, option(DATA, "What numeric labels are: classification or regression.")] = None
    directed: Annotated[bool | None, option(TABLES, "Messages go to the target only.", "--directed")] = None
    hidden: Annotated[int | None, option(MODEL, "Width.")] = None
    layers: Annotated[int | None, option(MODEL, "Encoder layers.")] = None
    heads: Annotated[int | None, option(MODEL, "Attention heads.")] = None
    dropout: Annotated[float | None, option(MODEL, "Dropout rate.")] = None
    codes: Annotated[str | None, option(MODEL, "Codes per codebook, as 256 or 256x128.")] = None
    tokens: Annotated[str | None, option(MODEL, "Feature by structure tokens, as 64x64.")] = None
    grow: Annotated[str | None, option(MODEL, "What --params changes.", metavar="width|depth|both")] = None
    epochs: Annotated[int | None, option(TRAINING, "Most epochs of this command's last stage.")] = None
    pretrain_epochs: Annotated[int | None, option(TRAINING, "Epochs of stage 1.")] = None
    patience: Annotated[int | None, option(TRAINING, "Epochs without gain until it stops; 0: never.")] = None
    lr: Annotated[float | None, option(TRAINING, "Learning rate of this command's last stage.")] = None
    batching: Annotated[str | None, option(TRAINING, "One graph: auto, whole, sampled or partitions.")] = None
    batch_size: Annotated[int | None, option(TRAINING, "Nodes or graphs per step and process.")] = None
    objective: Annotated[str | None, option(TRAINING, "What the last stage minimises, as irm.")] = None
    seed: Annotated[int | None, option(TRAINING, "Draws weights, batches and, by default, the split.")] = None
    split_seed: Annotated[int | None, option(TRAINING, "Draws the split. Default: --seed.")] = None
    config: Annotated[Path | None, option(TRAINING, "A TOML file of settings.", metavar="FILE")] = None
    out: Annotated[Path | None, option(RUN, "Default: a new folder in runs/.", metavar="DIR")] = None
    resume: Annotated[bool, option(RUN, "Continue --out, or the newest unfinished.", "--resume")] = False
    force: Annotated[bool, option(RUN, "Replace an earlier output at --out.", "--force")] = False
    tensorboard: Annotated[bool | None, option(RUN, "Also log for TensorBoard.", "--tensorboard")] = None


@dataclass
class TrainingFlags(SharedFlags):
    """Those of a command that trains one model."""

    model: Annotated[
        str | None, option(MODEL, "A model or an estimator; gat+irm adds an objective. Default: vecformer.")
    ] = None
    encoder: Annotated[str | None, option(MODEL, "Replace the model's encoder.")] = None
    readout: Annotated[str | None, option(MODEL, "Replace the model's readout.")] = None
    params: Annotated[str | None, option(MODEL, "Size the model to this budget.", metavar="500k")] = None


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise VecformerError(f"--set takes KEY=VALUE, as in --set scale=none, not '{text}'.")
    return key.strip(), value.strip()


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of the command's first parameter, a dataclass of flags, in its place."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        command(first.annotation(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*own, *shared.values()]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
