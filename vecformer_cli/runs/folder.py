"""The run folder. docs/runs.md describes its files."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints, TypeAdapter
from torch import Tensor

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.base import Dataset, Split
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.datasets.identity import Identity
from vecformer_cli.datasets.in_memory import PLACEHOLDER, InMemory
from vecformer_cli.datasets.shifts import SHIFTED
from vecformer_cli.datasets.splits import PARTS
from vecformer_cli.estimators.architecture import stages_of
from vecformer_cli.estimators.base import Estimator
from vecformer_cli.estimators.checkpoints import CHECKPOINT, WEIGHTS
from vecformer_cli.files import FolderKind, finish_swap, head, write_bytes
from vecformer_cli.runs import migrations
from vecformer_cli.runs.results import Attention, Result, Trace
from vecformer_cli.settings.layers import Layer
from vecformer_cli.settings.resolved import Settings, Verb
from vecformer_cli.settings.run import FILES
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
from vecformer_cli.training.storage import read_saved, write_json, write_tensors

SPLIT, IDENTITY, ENCODING, CALIBRATION = (
    f"{name}.safetensors" for name in ("split", "identity", "encoding", "calibration")
)
DATA = "given-{}"  # data that came from memory
LOG, RESULT, ATTENTION = "metrics.jsonl", "result.json", "attention.json"
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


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

    @classmethod
    def of(cls, data: EncodedData, data_dir: Path | None) -> DataSummary:
        majority = int(data.labels("train").bincount().argmax()) if data.task.has_classes else None
        return cls(
            fingerprint=data.dataset.fingerprint(),
            task=data.task,
            rows=len(data.whole.y),
            majority_class=majority,
            data_dir=data_dir,
        )


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    command: Verb
    stages: list[FileName]  # those that this run goes through
    settings: dict[str, dict[str, Any]]
    data: DataSummary
    started_from: str | None = None
    given_files: list[str] | None = None  # the copies of data from memory; format version 1 has no list
    estimator_files: list[FileName] = []  # besides stages' weights
    versions: dict[str, str] = Field(default_factory=_library_versions)

    @property
    def file_names(self) -> list[str]:
        """Those that training writes, but for the copies of data and TensorBoard's logs."""
        scores = [LOG, RESULT, *[CALIBRATION, ATTENTION] * (self.command == "finetune")]
        of_data = [SPLIT, ENCODING, *[IDENTITY] * (self.format_version > 1)]
        return [*of_data, CHECKPOINT, *map(WEIGHTS.format, self.stages), *self.estimator_files, *scores]


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> Run:
        finish_swap(path, A_RUN)
        if (path / STUDY).exists():
            raise VecformerError(f"{path} is a comparison. Give one of the runs inside it.")
        if not (path / MANIFEST).is_file():
            fault = f"{path} is not a run, or is a damaged one: it has no {MANIFEST}"
            fault = fault if path.exists() else f"There is no run at {path}"
            raise VecformerError(f"{fault}. Give the folder that pretrain or finetune named.")
        manifest = read_versioned(path, MANIFEST, Manifest)
        if manifest.format_version == 1:
            migrations.complete_settings(manifest.settings, manifest.data.task)
        return cls(path, manifest)

    def create(self, data: EncodedData) -> None:
        """In a folder that has no run."""
        encoding = vars(data.encoding)
        tensors = {name: value for name, value in encoding.items() if isinstance(value, Tensor)}
        identity = {name: kept for name, kept in data.identity._asdict().items() if kept is not None}
        write_tensors(self.path / SPLIT, data.split)
        write_tensors(self.path / IDENTITY, identity)
        write_tensors(
            self.path / ENCODING, tensors, {key: encoding[key] for key in encoding if key not in tensors}
        )
        write_json(self.path / MANIFEST, self.manifest.model_dump(mode="json"))

    def stored_settings(self) -> Layer:
        stored = Layer.of(self.manifest.settings, "stored")
        stored.values.update(
            {f"dataset.{name}": InMemory(copy.absolute()) for name, copy in self.saved_data().items()}
        )
        return stored

    def require_same_data(self, dataset: Dataset) -> None:
        if dataset.fingerprint() != self.manifest.data.fingerprint:
            raise VecformerError(
                f"The data is not what the run {self.path} was trained on: its features, edges or labels "
                "differ. Point to the original. Name new data with --dataset, or --nodes and --edges."
            )

    def load_into(self, estimator: Estimator, settings: Settings) -> None:
        if self.manifest.stages != list(stages_of(settings)):
            raise damaged(self.path, MANIFEST, f"its stages are not those of {settings.run.model}")
        estimator.load(self.path)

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

    def require(self, *stages: str) -> None:
        """That these stages have ended, or by default that all is fitted."""
        names = {WEIGHTS.format(stage): f"its {stage} stage" for stage in stages or self.manifest.stages}
        for name, what in (names or {CALIBRATION: "its training"}).items():
            if (self.path / name).exists():
                continue
            if (self.path / RESULT).exists():
                raise damaged(self.path, name, "it is missing")
            raise VecformerError(
                f"The run {self.path} is unfinished: {what} has not ended. "
                f"Continue it with: {self.resume_command}"
            )

    def split(self) -> Split:
        with reading_saved(self.path, SPLIT):
            tensors = read_saved(self.path, SPLIT)[0]
            return {part: tensors[part] for part in (*PARTS, *[SHIFTED] * (SHIFTED in tensors))}

    def identity(self) -> Identity:
        if self.manifest.format_version == 1:
            return migrations.identity_of(read_saved(self.path, SPLIT)[0], self.manifest.data.rows)
        with reading_saved(self.path, IDENTITY):
            return Identity(**read_saved(self.path, IDENTITY)[0])

    def calibration(self) -> Calibration:
        with reading_saved(
            self.path, CALIBRATION, f"Delete it, and write it anew with: {self.resume_command}"
        ):
            return Calibration(**read_saved(self.path, CALIBRATION)[0])

    def write_calibration(self, calibration: Calibration) -> None:
        write_tensors(self.path / CALIBRATION, calibration._asdict())

    def encoding(self) -> FeatureEncoding:
        with reading_saved(self.path, ENCODING):
            tensors, notes = read_saved(self.path, ENCODING)
            if self.manifest.format_version == 1 and tensors["known_labels"].numel():
                tensors["known_labels"] = migrations.labels_by_row(
                    tensors["known_labels"], read_saved(self.path, SPLIT)[0]
                )
            return FeatureEncoding(**(notes | tensors))

    def write_result(self, result: Result) -> None:
        write_json(self.path / RESULT, result.as_json())

    def result(self) -> Result:
        self.require()
        with reading_saved(self.path, RESULT, f"Write it anew with: {self.resume_command}"):
            return TypeAdapter(Result).validate_json((self.path / RESULT).read_bytes())

    def write_attention(self, attention: Attention) -> None:
        write_bytes(self.path / ATTENTION, json.dumps(asdict(attention)).encode())

    def attention(self) -> Attention | None:
        if not (self.path / ATTENTION).exists():
            return None
        with reading_saved(self.path, ATTENTION, f"Write it anew with: {self.resume_command}"):
            return TypeAdapter(Attention).validate_json((self.path / ATTENTION).read_bytes())

    def trace(self) -> Trace:
        """All that a report shows."""
        result, settings, data = self.result(), self.manifest.settings, self.manifest.data
        histories = {stage: read_saved(self.path, WEIGHTS.format(stage))[1] for stage in self.manifest.stages}
        return Trace(result, histories, settings, data.task.outputs, data.fingerprint, self.attention())


def _other_files(path: Path) -> list[Path]:
    run = Run(path, read_versioned(path, MANIFEST, Manifest))
    names = [*run.manifest.file_names, *[PAGE] * A_PAGE.recognises(path / PAGE)]
    return [*(path / name for name in names), *run.saved_data().values(), *run.tensorboard_logs()]


A_RUN = FolderKind("run", MANIFEST, lambda path: (path / RESULT).exists(), _other_files)
