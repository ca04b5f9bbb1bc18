"""From settings to the parts that they name. Planning checks names and values, and builds nothing."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from vecformer_cli import registry
from vecformer_cli.core import Options, Stage, Task, VecformerError
from vecformer_cli.datasets.base import Dataset, find_loader, is_path
from vecformer_cli.datasets.encoding import EncodingOptions
from vecformer_cli.experiments.settings import Layer, Settings
from vecformer_cli.models.base import Encoder, EncoderReadout, Model, Preset, Readout
from vecformer_cli.training.batches import BatchSource
from vecformer_cli.training.loop import reseed
from vecformer_cli.training.machine import Machine
from vecformer_cli.training.objectives.base import Objective
from vecformer_cli.training.run import Verb


class RunOptions(Options):
    dataset: str = Field("citeseer", min_length=1)
    split: str | None = Field(None, min_length=1)
    model: str = "vecformer"
    encoder: str | None = None
    readout: str | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @field_validator("model", "encoder", "readout", "precision", mode="before")
    @classmethod
    def _any_letter_case(cls, name: object) -> object:
        return name.lower() if isinstance(name, str) else name

    @field_validator("dataset", "split", mode="before")
    @classmethod
    def _name_or_absolute_path(cls, name: object, about: Any) -> object:
        """Absolute, so that the run finds it from any folder."""
        if not name or not isinstance(name, str | Path):
            return name
        text = str(name)
        names_a_file = (
            is_path(text) if about.field_name == "dataset" else Path(text).name != text or "." in text
        )
        return str(Path(text).expanduser().absolute()) if names_a_file else text.lower()


class Plan:
    def __init__(self, layers: Iterable[Layer]) -> None:
        self.settings = settings = Settings(layers)
        run = settings.resolve("run", RunOptions)
        preset = registry.models.load(run.model, (Preset, Model))
        if not isinstance(preset, Preset):
            preset = Preset(whole=preset)
        if preset.whole and (run.encoder or run.readout):
            raise VecformerError(f"The model {run.model} is one whole. Leave out --encoder and --readout.")
        encoder, readout = run.encoder or preset.encoder, run.readout or preset.readout
        self.run = settings.sections["run"] = run.model_copy(update={"encoder": encoder, "readout": readout})
        self.model_name = (
            run.model if (encoder, readout) == (preset.encoder, preset.readout) else f"{encoder}/{readout}"
        )
        self._loader = find_loader(run.dataset)
        settings.add_defaults(self._loader.settings, preset.settings, preset.by_dataset.get(run.dataset, {}))

        self._parts: dict[str, Any] = (
            {"model": preset.whole}
            if preset.whole
            else {
                "encoder": registry.encoders.load(str(encoder), Encoder),
                "readout": registry.readouts.load(str(readout), Readout),
            }
        )
        for section, part in self._parts.items():
            settings.resolve(section, part.options_class)
        self.encoding = settings.resolve("features", EncodingOptions)
        declared: Mapping[str, Stage] = (preset.whole or self._parts["readout"]).stages
        # A bare `lr` or `epochs` means the last stage's.
        self.stages = {
            name: settings.resolve(name, Stage, stage, bare_keys=name == list(declared)[-1])
            for name, stage in declared.items()
        }
        self._objectives: dict[str, type[Objective]] = {}

    def stages_of(self, verb: Verb) -> list[str]:
        return list(self.stages)[:-1] if verb == "pretrain" else list(self.stages)

    def objective_class(self, stage: str) -> type[Objective]:
        """Loaded on request, so that scoring a run does not need the plugin that trained it."""
        if stage not in self._objectives:
            name = self.stages[stage].objective.lower()
            self._objectives[stage] = registry.objectives.load(name, Objective)
            self.settings.resolve(name, self._objectives[stage].options_class)
        return self._objectives[stage]

    def load_dataset(self, data_dir: Path | None) -> Dataset:
        options = self.settings.resolve("dataset", self._loader.options_class)
        dataset = self._loader(self.run.dataset, options, data_dir).load(self.run.seed)
        self._batch_source: type[BatchSource] = registry.batch_sources.load(dataset.batch_source, BatchSource)
        self.settings.resolve("batches", self._batch_source.options_class)
        return dataset

    def build_model(self, features: int, task: Task) -> Model:
        reseed(self.run.seed, "model")
        parts, options = self._parts, self.settings.sections
        if "model" in parts:
            model = parts["model"](features, task, options["model"])
        else:
            encoder = parts["encoder"](features, options["encoder"])
            model = EncoderReadout(encoder, parts["readout"](encoder.width, task, options["readout"]))
        if task.level not in model.levels:
            raise VecformerError(
                f"{self.model_name} cannot do {task.level}-level tasks. Choose another model."
            )
        return model

    def build_objective(self, stage: str, model: Model, features: int, task: Task) -> Objective:
        reseed(self.run.seed, stage)
        kind = self.objective_class(stage)
        return kind(model, features, task, self.settings.sections[self.stages[stage].objective.lower()])

    def build_batch_source(self, model: Model, machine: Machine) -> BatchSource:
        """That of the dataset which was loaded last."""
        return self._batch_source(model, machine.device, self.settings.sections["batches"])
