"""The run folder. docs/runs.md describes its files."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

import filelock
from pydantic import BaseModel, Field, StringConstraints, ValidationError
from torch import Tensor

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.base import Split
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.datasets.splits import PARTS
from vecformer_cli.training.loop import Record
from vecformer_cli.training.storage import (
    UNFINISHED,
    read_tensors,
    write_atomically,
    write_json,
    write_tensors,
)

FORMAT_VERSION = 1
RUNS = Path("runs")

MANIFEST, SPLIT, ENCODING = "run.json", "split.safetensors", "encoding.safetensors"
CHECKPOINT, LOG, RESULT, LOCK = "checkpoint.safetensors", "metrics.jsonl", "result.json", ".lock"
_DRAFT = "run.json.draft"  # the manifest, until the files that it speaks of are all there
_WEIGHTS = "weights-{}.safetensors"
_OWN_FILES = (MANIFEST, SPLIT, ENCODING, CHECKPOINT, LOG, RESULT, _WEIGHTS.format("*"))

Verb = Literal["pretrain", "finetune"]


def _library_versions() -> dict[str, str]:
    return {
        name: version(name) for name in ("vecformer", "torch", "torch-geometric", "numba", "numpy", "scipy")
    }


class DataSummary(BaseModel):
    """What the run was trained on."""

    fingerprint: str
    task: Task
    rows: int
    majority_class: int | None  # among the training labels
    data_dir: Path | None  # where to look first when none is given


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    command: Verb
    stages: list[Annotated[str, StringConstraints(pattern=r"^[\w-]+$")]]  # those that this run goes through
    settings: dict[str, dict[str, Any]]
    data: DataSummary
    started_from: str | None = None
    versions: dict[str, str] = Field(default_factory=_library_versions)


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> Run:
        if not path.exists():
            raise VecformerError(
                f"There is no run at {path}. Give the folder that pretrain or finetune named."
            )
        if not (path / MANIFEST).is_file():
            raise VecformerError(
                f"{path} is not a run, or is a damaged one: it has no {MANIFEST}. "
                "Give the folder that pretrain or finetune named."
            )
        with _reading(path, MANIFEST):
            content = json.loads((path / MANIFEST).read_bytes())
            found = content.get("format_version") if isinstance(content, dict) else None
            if not isinstance(found, int) or found < 1:
                raise ValueError("it states no format version")
            if found > FORMAT_VERSION:
                raise VecformerError(
                    f"The run {path} has the newer format version {found}, and this vecformer reads up to "
                    f"{FORMAT_VERSION}. Upgrade vecformer."
                )
            return cls(path, Manifest.model_validate(content))

    @classmethod
    def create(
        cls, path: Path, manifest: Manifest, split: Split, encoding: FeatureEncoding, start: Run | None
    ) -> Run:
        """Replace the run at `path`, if any; other files there stay. `start` lends its finished stages."""
        inherited = {stage: start.read_stage(stage) for stage in start.pretraining_stages} if start else {}
        write_json(path / _DRAFT, manifest.model_dump(mode="json"))
        for pattern in _OWN_FILES:
            for file in path.glob(pattern):
                file.unlink()
        run = cls(path, manifest)
        write_tensors(path / SPLIT, split)
        write_tensors(path / ENCODING, {"divisors": encoding.divisors})
        for stage, (weights, history) in inherited.items():
            run.finish_stage(stage, weights, history)
        (path / _DRAFT).replace(path / MANIFEST)
        return run

    @property
    def shell_path(self) -> str:
        return shlex.quote(str(self.path))

    @property
    def resume_command(self) -> str:
        return f"vecformer {self.manifest.command} --resume --out {self.shell_path}"

    @property
    def pretraining_stages(self) -> list[str]:
        """All of the model's stages but its last."""
        return self.manifest.stages if self.manifest.command == "pretrain" else self.manifest.stages[:-1]

    def has_finished(self, *stages: str) -> bool:
        return all((self.path / _WEIGHTS.format(stage)).exists() for stage in stages)

    def require(self, *stages: str) -> None:
        for stage in stages:
            if self.has_finished(stage):
                continue
            if (self.path / RESULT).exists():
                raise damaged(self.path, _WEIGHTS.format(stage), "it is missing")
            raise VecformerError(
                f"The run {self.path} is unfinished: its {stage} stage has not ended. "
                f"Continue it with: {self.resume_command}"
            )

    def split(self) -> Split:
        with _reading(self.path, SPLIT):
            tensors = self._read(SPLIT)[0]
            return {part: tensors[part] for part in PARTS}

    def encoding(self) -> FeatureEncoding:
        with _reading(self.path, ENCODING):
            return FeatureEncoding(self._read(ENCODING)[0]["divisors"])

    def read_stage(self, stage: str) -> tuple[dict[str, Tensor], list[Record]]:
        """A finished stage's best weights, and its epochs."""
        return self._read(_WEIGHTS.format(stage))

    def finish_stage(self, stage: str, weights: Mapping[str, Tensor], history: list[Record]) -> None:
        write_tensors(self.path / _WEIGHTS.format(stage), weights, history)
        (self.path / CHECKPOINT).unlink(missing_ok=True)

    def read_checkpoint(self, stage: str) -> tuple[dict[str, Tensor], list[Record]] | None:
        if not (self.path / CHECKPOINT).exists():
            return None
        with _reading(self.path, CHECKPOINT, "Delete that file, and --resume will redo the stage."):
            tensors, history = read_tensors(self.path / CHECKPOINT)
            return (tensors, history) if history[-1]["stage"] == stage else None

    def write_checkpoint(self, tensors: Mapping[str, Tensor], history: list[Record]) -> None:
        write_tensors(self.path / CHECKPOINT, tensors, history)

    def restart_log(self, records: Iterable[Record]) -> None:
        """Drops the epochs that were run after the last checkpoint, since they will be run again."""
        write_atomically(self.path / LOG, "".join(json.dumps(record) + "\n" for record in records).encode())

    def log(self, record: Record) -> None:
        with (self.path / LOG).open("a") as file:
            file.write(json.dumps(record) + "\n")

    def write_result(self, result: Mapping[str, Any]) -> None:
        write_json(self.path / RESULT, result)

    def _read(self, name: str) -> tuple[dict[str, Tensor], Any]:
        with _reading(self.path, name):
            return read_tensors(self.path / name)


_RESTORE = "Restore it from a copy, or train again."


def damaged(path: Path, name: str, cause: object, fix: str = _RESTORE) -> VecformerError:
    return VecformerError(f"The run {path} is damaged: {name}: {str(cause).rstrip('.')}. {fix}")


@contextmanager
def _reading(path: Path, name: str, fix: str = _RESTORE) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise damaged(path, name, "it is missing", fix) from error
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, name, f"{'.'.join(map(str, first['loc']))}: {first['msg']}", fix) from error
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(path, name, error, fix) from error


def is_vacant(path: Path) -> bool:
    """Whether writing a run here would overwrite nothing: no file yet, or a run that died being created."""
    if not path.is_dir():
        return not path.exists()
    names = {file.name for file in path.iterdir()} - {LOCK, _DRAFT + UNFINISHED}
    return not names or (_DRAFT in names and MANIFEST not in names)


def numbered_folders() -> list[Path]:
    """The folders under runs/ that `new_folder` named, newest first."""
    return sorted((path for path in RUNS.glob("*-*") if _number(path)), key=_number, reverse=True)


def _number(path: Path) -> int:
    prefix = path.name.split("-")[0]
    return int(prefix) if prefix.isdecimal() else 0


def new_folder(label: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    for number in count(max(map(_number, numbered_folders()), default=0) + 1):
        try:
            (path := RUNS / f"{number:03}-{label}").mkdir()
            return path
        except FileExistsError:  # another process took it just now
            continue
    raise AssertionError("unreachable")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes from writing here. The system frees the lock of a process that dies."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path / LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise VecformerError(
            f"Another process is writing the run {path}. Wait for it, or stop it."
        ) from error
    with held:
        yield
