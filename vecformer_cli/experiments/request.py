"""What the caller of an experiment asks for."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.in_memory import FILES, InMemory, as_settings
from vecformer_cli.experiments.run_options import RunOptions
from vecformer_cli.experiments.settings import Layer, Settings, read_config
from vecformer_cli.experiments.stages import OnEpoch
from vecformer_cli.files import PathLike
from vecformer_cli.training.run import Run, Verb

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """For one run."""

    verb: Verb
    layers: list[Layer]
    data_dir: PathLike | None
    device: torch.device
    on_epoch: OnEpoch | None
    resume_command: str | None = None  # to name after Ctrl-C, if the run is part of something larger
    processes: int = 1  # that train it together
    config: PathLike | None = None  # the file that some of the layers came from

    def __getstate__(self) -> dict[str, Any]:
        """Only the first process shows progress."""
        return vars(self) | {"on_epoch": None}


def user_layers(
    config: PathLike | None, flags: Mapping[str, Any] | None, settings: Mapping[str, Any]
) -> list[Layer]:
    """A flag cannot be misspelt, so one that does not apply earns only a warning."""
    given = as_settings({key: value for key, value in settings.items() if value is not None})
    layers = [
        *([read_config(Path(config))] if config else []),
        Layer.of(flags or {}, "warn"),
        Layer.of(given, "refuse"),
    ]
    _require_effect(Settings(layers[-2:]), Settings(layers))
    if not (is_given("nodes", layers) or is_given("edges", layers)):
        return layers
    if (dataset := Settings(layers).given("dataset")) not in (None, "tables"):
        raise VecformerError(f"--dataset {dataset} and --nodes or --edges each name the data. Leave one out.")
    # A new graph takes none of its files from an earlier run's.
    return [Layer({"dataset": "tables", **dict.fromkeys((*FILES, "encoding"))}, "ignore"), *layers]


def _require_effect(typed: Settings, given: Settings) -> None:
    """Of settings that mean something only beside another."""
    if given.given("batching") == "whole":
        for name in filter(typed.is_set_by_user, ("batch_size", "fanouts")):
            raise VecformerError(f"'{name}' has no effect with --batching whole. Leave one of them out.")
    if typed.is_set_by_user("patience") and given.given("monitor") == "none":
        raise VecformerError("--patience has no effect without a monitor. Leave one of them out.")


def is_given(name: str, layers: list[Layer]) -> bool:
    return Settings(layers).is_set_by_user(name)


def note_if_bundled(layers: list[Layer]) -> None:
    if not is_given("dataset", layers):
        log.info("No --dataset given: using the bundled example, %s.", RunOptions().dataset)


def on_top_of(run: Run, layers: list[Layer]) -> list[Layer]:
    stored = Layer.of(run.manifest.settings, "ignore")
    stored.values.update({f"dataset.{name}": InMemory(copy) for name, copy in run.saved_data().items()})
    return [stored, *layers]


def input_paths(settings: Mapping[str, Mapping[str, Any]]) -> list[Path]:
    """What these settings read. A dataset's folder is left out: it may hold outputs beside its files."""
    values = (value for section in ("run", "dataset") for value in settings.get(section, {}).values())
    paths = [Path(value) for value in values if isinstance(value, str) and Path(value).is_absolute()]
    return [path for path in paths if str(path) != settings["run"].get("dataset") or not path.is_dir()]


def choose_data_dir(given: PathLike | None, run: Run | None = None) -> Path | None:
    if given := given or os.environ.get("VECFORMER_DATA"):
        path = Path(given).expanduser()
        if not path.is_dir():
            raise VecformerError(
                f"The data folder {path} does not exist. Check --data-dir and VECFORMER_DATA."
            )
        return path.absolute()
    return run.manifest.data.data_dir if run else None
