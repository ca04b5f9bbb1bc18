"""What the caller of a verb asks for."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vecformer_cli.core import Stage, VecformerError
from vecformer_cli.files import PathLike
from vecformer_cli.settings.layers import Layer

if TYPE_CHECKING:
    import torch

OnEpoch = Callable[[dict[str, Any], Stage], None]


@dataclass(frozen=True)
class Request:
    layers: tuple[Layer, ...]
    device: torch.device
    data_dir: PathLike | None = None
    on_epoch: OnEpoch | None = None
    config: PathLike | None = None  # the file that one of the layers came from
    processes: int = 1  # that share the work
    resume_command: str | None = None  # to name after Ctrl-C, if the run is part of something larger

    def __getstate__(self) -> dict[str, Any]:
        """Only the first process shows progress."""
        return vars(self) | {"on_epoch": None}

    def on_top_of(self, *layers: Layer) -> Request:
        return replace(self, layers=(*layers, *self.layers))

    def data_folder(self, stored: Path | None = None) -> Path | None:
        """Where benchmarks are looked for: as given, as the environment says, or as an earlier run did."""
        if not (given := self.data_dir or os.environ.get("VECFORMER_DATA")):
            return stored
        if not (path := Path(given).expanduser()).is_dir():
            raise VecformerError(
                f"The data folder {path} does not exist. Check --data-dir and VECFORMER_DATA."
            )
        return path.absolute()
