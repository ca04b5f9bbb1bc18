"""What the caller of an experiment asks for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vecformer_cli.core import VecformerError
from vecformer_cli.experiments.settings import Layer, read_config
from vecformer_cli.training.run import Run

PathLike = str | os.PathLike[str]


def user_layers(
    config: PathLike | None, flags: Mapping[str, Any] | None, settings: Mapping[str, Any]
) -> list[Layer]:
    """A flag cannot be misspelt, so one that does not apply earns only a warning."""
    given = {key: value for key, value in settings.items() if value is not None}
    return [
        *([read_config(Path(config))] if config else []),
        Layer.of(flags or {}, "warn"),
        Layer.of(given, "refuse"),
    ]


def is_given(name: str, layers: list[Layer]) -> bool:
    """Whether the user set this option of the run itself."""
    return any(name in layer.values or f"run.{name}" in layer.values for layer in layers)


def on_top_of(run: Run, layers: list[Layer]) -> list[Layer]:
    return [Layer.of(run.manifest.settings, "ignore"), *layers]


def choose_data_dir(given: PathLike | None, run: Run | None = None) -> Path | None:
    if given := given or os.environ.get("VECFORMER_DATA"):
        path = Path(given).expanduser()
        if not path.is_dir():
            raise VecformerError(
                f"The data folder {path} does not exist. Check --data-dir and VECFORMER_DATA."
            )
        return path.absolute()
    return run.manifest.data.data_dir if run else None
