"""The folder of a tuning: what was asked for, the trials so far, and the best settings."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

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
        return folders.open_marked(folder, TUNING, cls, "tune")

    def save(self, folder: Path) -> None:
        write_json(folder / TUNING, self.model_dump(mode="json"))


def newest_unfinished() -> Path:
    return folders.newest_unfinished(TUNING, lambda folder: Search.open(folder).finished)


def discard(folder: Path) -> None:
    for name in (TUNING, BEST):
        (folder / name).unlink(missing_ok=True)
