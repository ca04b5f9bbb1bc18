"""The folder of a tuning: what was asked for, the trials so far, and the best settings."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from vecformer_cli.datasets.in_memory import PLACEHOLDER
from vecformer_cli.files import FolderKind
from vecformer_cli.runs import migrations
from vecformer_cli.settings.run import FILES
from vecformer_cli.training import folders
from vecformer_cli.training.folders import TUNING
from vecformer_cli.training.storage import write_json

BEST = "best.toml"


class Trial(BaseModel):
    number: int
    settings: dict[str, Any]
    state: Literal["complete", "pruned", "fail"] = "complete"
    valid: float | None = None
    curve: list[float] = []  # its best score so far, at even steps
    error: str | None = None


class Search(BaseModel):
    format_version: int = folders.FORMAT_VERSION
    layers: list[dict[str, Any]]  # the user's settings, later ones winning
    settings: dict[str, dict[str, Any]]  # what they come to, before any trial changes them
    fingerprint: str
    data_dir: Path | None
    trials: int
    ended: list[Trial] = []
    finished: bool = False

    @classmethod
    def open(cls, folder: Path) -> "Search":
        return folders.open_marked(folder, A_TUNING, cls, "tune")

    @property
    def earlier_defaults(self) -> dict[str, Any]:
        """Those that it began with, if they are no longer today's."""
        return migrations.as_it_was(self.settings) if self.format_version == 1 else {}

    def save(self, folder: Path) -> None:
        write_json(folder / TUNING, self.model_dump(mode="json"))

    def continue_from(self, earlier: "Search") -> None:
        """Settings that were repeated keep their first spelling, by which the last config is known."""
        self.ended, self.format_version = earlier.ended, earlier.format_version
        self.layers[0] |= _without_places(earlier.layers[0])

    def config(self, trial: Trial) -> str:
        """As TOML."""
        return _as_toml(self.layers[0] | trial.settings)


def _without_places(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in ("dataset", "split", *FILES)}


def _as_toml(values: dict[str, Any]) -> str:
    import tomli_w

    return tomli_w.dumps({key: value for key, value in values.items() if value != PLACEHOLDER})


def has_written(folder: Path, file: Path) -> bool:
    """Whether the file is the config of one of that tuning's trials, unedited. The data may have moved."""
    if not (folder / TUNING).exists():
        return False
    search = folders.read_versioned(folder, TUNING, Search)
    with suppress(ValueError, OSError):
        values = tomllib.loads(text := file.read_text(encoding="utf-8"))
        chosen = _without_places(values).items()
        return (
            {"dataset", "model"} <= values.keys()
            and text == _as_toml(values)
            and any(
                trial.settings.items() <= chosen <= (search.layers[0] | trial.settings).items()
                for trial in search.ended
            )
        )
    return False


A_TUNING = FolderKind(
    "tuning",
    TUNING,
    lambda folder: Search.open(folder).finished,
    lambda folder: [folder / BEST] * has_written(folder, folder / BEST),
)
