"""The run folder. docs/runs.md describes its files."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, TypeAdapter
from torch import Tensor

from vecformer_cli.core import Task, VecformerError, shell_word
from vecformer_cli.datasets.base import Split
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.datasets.identity import Identity
from vecformer_cli.datasets.in_memory import FILES, PLACEHOLDER
from vecformer_cli.datasets.shifts import SHIFTED
from vecformer_cli.datasets.splits import PARTS
from vecformer_cli.files import FolderKind, finish_swap, head, naming_faults, write_bytes
from vecformer_cli.training import migrations
from vecformer_cli.training.calibration import Calibration
from vecformer_cli.training.folders import (
    A_PAGE,
    FORMAT_VERSION,
    MANIFEST,
    PAGE,
    STUDY,
    damaged,
    read_versioned,
    reading_saved,
    resume_command,
)
from vecformer_cli.training.loop import Record
from vecformer_cli.training.result import Attention, Result, Trace
from vecformer_cli.training.storage import read_tensors, write_json, write_tensors

SPLIT, IDENTITY, ENCODING, CALIBRATION = (
    f"{name}.safetensors" for name in ("split", "identity", "encoding", "calibration")
)
DATA = "given-{}"  # data that came from memory
_ENCODING_TENSORS = ("node_divisors", "edge_divisors", "label_moments", "profile", "known_labels")
CHECKPOINT, LOG, RESULT = "checkpoint.safetensors", "metrics.jsonl", "result.json"
ATTENTION = "attention.json"
_WEIGHTS = "weights-{}.safetensors"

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
    given_files: list[str] | None = None  # the copies of data from memory; format version 1 has no list
    versions: dict[str, str] = Field(default_factory=_library_versions)

    @property
    def file_names(self) -> list[str]:
        """Those that training writes, but for the copies of data and TensorBoard's logs."""
        scoring = [CALIBRATION, ATTENTION] * (self.command == "finetune")
        return [
            SPLIT,
            *[IDENTITY] * (self.format_version > 1),
            ENCODING,
            CHECKPOINT,
            LOG,
            *map(_WEIGHTS.format, self.stages),
            *scoring,
            RESULT,
        ]


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> Run:
        finish_swap(path, A_RUN)
        if not path.exists():
            raise VecformerError(
                f"There is no run at {path}. Give the folder that pretrain or finetune named."
            )
        if (path / STUDY).exists():
            raise VecformerError(f"{path} is a comparison. Give one of the runs inside it.")
        if not (path / MANIFEST).is_file():
            raise VecformerError(
                f"{path} is not a run, or is a damaged one: it has no {MANIFEST}. "
                "Give the folder that pretrain or finetune named."
            )
        manifest = read_versioned(path, MANIFEST, Manifest)
        if manifest.format_version == 1:
            migrations.keep_sentinels(manifest.settings, manifest.data.task)
        return cls(path, manifest)

    @classmethod
    def create(
        cls,
        path: Path,
        manifest: Manifest,
        split: Split,
        identity: Identity,
        encoding: FeatureEncoding,
        start: Run | None,
    ) -> Run:
        """In a folder that has no run. `start` lends its finished stages."""
        inherited = {stage: start.read_stage(stage) for stage in start.pretraining_stages} if start else {}
        run = cls(path, manifest)
        write_tensors(path / SPLIT, split)
        write_tensors(
            path / IDENTITY, {name: kept for name, kept in identity._asdict().items() if kept is not None}
        )
        write_tensors(
            path / ENCODING,
            {name: getattr(encoding, name) for name in _ENCODING_TENSORS},
            {"names": encoding.names, "fitted": encoding.fitted, "label_columns": encoding.label_columns},
        )
        for stage, (weights, history) in inherited.items():
            run.finish_stage(stage, weights, history)
        write_json(path / MANIFEST, manifest.model_dump(mode="json"))
        return run

    @property
    def shell_path(self) -> str:
        return shell_word(self.path)

    @property
    def resume_command(self) -> str:
        return resume_command(self.manifest.command, self.path)

    def saved_data(self) -> dict[str, Path]:
        """The copy of each setting that came from memory."""
        listed, copies = self.manifest.given_files, {}
        for name, value in self.manifest.settings.get("dataset", {}).items():
            for ending in (".npy", ".npz") if name == "features" else (".parquet",):
                path = self.path / (DATA.format(name) + ending)
                if (
                    name in FILES
                    and value == PLACEHOLDER
                    and path.is_file()
                    and (listed is None or path.name in listed)
                ):
                    copies[name] = path
        return copies

    def tensorboard_logs(self) -> list[Path]:
        """Its own, known by their tags."""
        if not self.manifest.settings.get("run", {}).get("tensorboard"):
            return []
        tags = [f"{stage}/seconds".encode() for stage in self.manifest.stages]
        return [
            path for path in self.path.glob("events.out.tfevents.*") if any(tag in head(path) for tag in tags)
        ]

    @property
    def pretraining_stages(self) -> list[str]:
        """All of the model's stages but its last."""
        return self.manifest.stages if self.manifest.command == "pretrain" else self.manifest.stages[:-1]

    def has_finished(self, stage: str) -> bool:
        return (self.path / _WEIGHTS.format(stage)).exists()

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
        with reading_saved(self.path, SPLIT):
            tensors = self._read(SPLIT)[0]
            return {part: tensors[part] for part in (*PARTS, *[SHIFTED] * (SHIFTED in tensors))}

    def identity(self) -> Identity:
        if self.manifest.format_version == 1:
            return migrations.identity_of(self._read(SPLIT)[0], self.manifest.data.rows)
        with reading_saved(self.path, IDENTITY):
            return Identity(**self._read(IDENTITY)[0])

    def calibration(self) -> Calibration:
        with reading_saved(
            self.path, CALIBRATION, f"Delete it, and write it anew with: {self.resume_command}"
        ):
            return Calibration(**self._read(CALIBRATION)[0])

    def write_calibration(self, calibration: Calibration) -> None:
        write_tensors(self.path / CALIBRATION, calibration._asdict())

    def encoding(self) -> FeatureEncoding:
        with reading_saved(self.path, ENCODING):
            tensors, notes = self._read(ENCODING)
            if self.manifest.format_version == 1 and tensors["known_labels"].numel():
                tensors["known_labels"] = migrations.labels_by_row(
                    tensors["known_labels"], self._read(SPLIT)[0]
                )
            return FeatureEncoding(**(notes | tensors))

    def read_stage(self, stage: str) -> tuple[dict[str, Tensor], list[Record]]:
        """A finished stage's best weights, and its epochs."""
        return self._read(_WEIGHTS.format(stage))

    def finish_stage(self, stage: str, weights: Mapping[str, Tensor], history: list[Record]) -> None:
        write_tensors(self.path / _WEIGHTS.format(stage), weights, history)
        (self.path / CHECKPOINT).unlink(missing_ok=True)

    def read_checkpoint(self, stage: str) -> tuple[dict[str, Tensor], list[Record]] | None:
        if not (self.path / CHECKPOINT).exists():
            return None
        with reading_saved(self.path, CHECKPOINT, "Delete that file, and --resume will redo the stage."):
            tensors, history = read_tensors(self.path / CHECKPOINT)
            return (tensors, history) if history[-1]["stage"] == stage else None

    def write_checkpoint(self, tensors: Mapping[str, Tensor], history: list[Record]) -> None:
        write_tensors(self.path / CHECKPOINT, tensors, history)

    def restart_log(self, records: Iterable[Record]) -> None:
        """Drops the epochs that were run after the last checkpoint, since they will be run again."""
        write_bytes(self.path / LOG, "".join(json.dumps(record) + "\n" for record in records).encode())

    def log(self, record: Record) -> None:
        with naming_faults(self.path / LOG), (self.path / LOG).open("a") as file:
            file.write(json.dumps(record) + "\n")

    def write_result(self, result: Result) -> None:
        write_json(self.path / RESULT, result.as_json())

    def result(self) -> Result:
        self.require(*self.manifest.stages)
        with reading_saved(self.path, RESULT, f"Write it anew with: {self.resume_command}"):
            return TypeAdapter(Result).validate_json((self.path / RESULT).read_bytes())

    def write_attention(self, attention: Attention) -> None:
        write_bytes(self.path / ATTENTION, json.dumps(asdict(attention)).encode())

    def attention(self) -> Attention | None:
        if not (self.path / ATTENTION).exists():
            return None
        with reading_saved(self.path, ATTENTION, f"Write it anew with: {self.resume_command}"):
            return TypeAdapter(Attention).validate_json((self.path / ATTENTION).read_bytes())

    def histories(self) -> dict[str, list[Record]]:
        return {stage: self.read_stage(stage)[1] for stage in self.manifest.stages}

    def trace(self) -> Trace:
        """All that a report shows."""
        settings, data = self.manifest.settings, self.manifest.data
        return Trace(
            self.result(), self.histories(), settings, data.task.outputs, data.fingerprint, self.attention()
        )

    def _read(self, name: str) -> tuple[dict[str, Tensor], Any]:
        with reading_saved(self.path, name):
            return read_tensors(self.path / name)


def _other_files(path: Path) -> list[Path]:
    run = Run(path, read_versioned(path, MANIFEST, Manifest))
    names = [*run.manifest.file_names, *[PAGE] * A_PAGE.recognises(path / PAGE)]
    return [*(path / name for name in names), *run.saved_data().values(), *run.tensorboard_logs()]


A_RUN = FolderKind("run", MANIFEST, lambda path: (path / RESULT).exists(), _other_files)
