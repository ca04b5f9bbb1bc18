"""The flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from vecformer_cli.core import VecformerError

DATA, MODEL, TRAINING, RUN = "Data", "Model", "Training", "Run"


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


Dataset = Annotated[
    str | None, _option(DATA, "A name from `vecformer list`, or a path.", metavar="NAME|PATH")
]
DataDir = Annotated[
    Path | None, _option(DATA, "Look here for benchmark files. Also VECFORMER_DATA.", metavar="DIR")
]
Split = Annotated[
    str | None, _option(DATA, "A named split, or an .npz of train, valid and test.", metavar="NAME|FILE")
]
Gpu = Annotated[int | None, _option(RUN, "Run on this GPU; without CUDA, on the CPU.")]
Precision = Annotated[str | None, _option(RUN, "auto, fp32 or bf16.")]
AsJson = Annotated[bool, _option(RUN, "Print one JSON object.", "--json")]


@dataclass
class TrainingFlags:
    dataset: Dataset = None
    data_dir: DataDir = None
    split: Split = None
    model: Annotated[str | None, _option(MODEL, "A named model. Default: vecformer.")] = None
    encoder: Annotated[str | None, _option(MODEL, "Replace the model's encoder.")] = None
    readout: Annotated[str | None, _option(MODEL, "Replace the model's readout.")] = None
    hidden: Annotated[int | None, _option(MODEL, "Width.")] = None
    layers: Annotated[int | None, _option(MODEL, "Encoder layers.")] = None
    heads: Annotated[int | None, _option(MODEL, "Attention heads.")] = None
    dropout: Annotated[float | None, _option(MODEL, "Dropout rate.")] = None
    codes: Annotated[str | None, _option(MODEL, "Codes per codebook, as 256 or 256x128.")] = None
    tokens: Annotated[str | None, _option(MODEL, "Feature by structure tokens, as 64x64.")] = None
    epochs: Annotated[int | None, _option(TRAINING, "Most epochs of this command's last stage.")] = None
    pretrain_epochs: Annotated[int | None, _option(TRAINING, "Epochs of stage 1.")] = None
    patience: Annotated[
        int | None, _option(TRAINING, "Stop after this many epochs without gain; 0: never.")
    ] = None
    lr: Annotated[float | None, _option(TRAINING, "Learning rate of this command's last stage.")] = None
    batch_size: Annotated[int | None, _option(TRAINING, "For datasets that train in batches.")] = None
    objective: Annotated[str | None, _option(TRAINING, "The objective of stage 2.")] = None
    seed: Annotated[int | None, _option(TRAINING, "Draws the split, generated data and weights.")] = None
    config: Annotated[Path | None, _option(TRAINING, "A TOML file of settings.", metavar="FILE")] = None
    assignments: Annotated[
        list[str] | None, _option(TRAINING, "Any setting.", "--set", metavar="KEY=VALUE")
    ] = None
    out: Annotated[
        Path | None, _option(RUN, "The run's folder. Default: a new one in runs/.", metavar="RUN")
    ] = None
    resume: Annotated[bool, _option(RUN, "Continue --out, or the newest unfinished run.", "--resume")] = False
    force: Annotated[bool, _option(RUN, "Replace the run at --out.", "--force")] = False
    gpu: Gpu = None
    precision: Precision = None
    as_json: AsJson = False

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `experiments.pretrain` and `experiments.finetune`."""
        flags = asdict(self)
        del flags["as_json"], flags["assignments"]
        flags["pretrain.epochs"] = flags.pop("pretrain_epochs")
        arguments = {
            name: flags.pop(name) for name in ("data_dir", "config", "out", "resume", "force", "gpu")
        }
        given = {name: value for name, value in flags.items() if value is not None}
        return arguments | {"flags": given, "settings": dict(map(_assignment, self.assignments or ()))}


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise VecformerError(f"--set takes KEY=VALUE, as in --set scale=none, not '{text}'.")
    return key.strip(), value.strip()


def with_training_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of `TrainingFlags` in place of the command's first parameter."""
    shared = inspect.signature(TrainingFlags).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        command(TrainingFlags(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*own, *shared.values()]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
