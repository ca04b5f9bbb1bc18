"""The folder of a tuning: what was asked for, the trials so far, and the best settings."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from vecformer_cli.core import VecformerError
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
        if not (folder / TUNING).is_file():
            raise VecformerError(
                f"{folder} is not a tuning: it has no {TUNING}. Give the folder that tune named."
            )
        return folders.read_versioned(folder, TUNING, cls)

    def save(self, folder: Path) -> None:
        write_json(folder / TUNING, self.model_dump(mode="json"))


def newest_unfinished() -> Path:
    for folder in folders.numbered():
        if (folder / TUNING).exists() and not Search.open(folder).finished:
            return folder
    raise VecformerError(
        f"No unfinished tuning is under {folders.RUNS}/. Name one with --out, or leave out --resume."
    )


def discard(folder: Path) -> None:
    for name in (TUNING, BEST):
        (folder / name).unlink(missing_ok=True)
