"""From settings to the parts that they name. Planning checks names and values, and builds nothing."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from vecformer_cli import registry
from vecformer_cli.core import Options, Stage, Task, VecformerError, Widths
from vecformer_cli.datasets.base import Dataset, Loader, Purpose, find_loader, is_path
from vecformer_cli.datasets.encoding import EncodingOptions
from vecformer_cli.datasets.in_memory import FILES
from vecformer_cli.datasets.labels import with_positive
from vecformer_cli.experiments.run_options import RunOptions
from vecformer_cli.experiments.settings import Layer, Settings
from vecformer_cli.models.base import Encoder, EncoderReadout, Model, Preset, Readout
from vecformer_cli.models.presets import (
    BATCHED_DEFAULTS,
    GRAPH_TASK_DEFAULTS,
    NODE_TASK_DEFAULTS,
    whole_graph_defaults,
)
from vecformer_cli.training.batches import BatchSource, NodeBatchOptions
from vecformer_cli.training.calibration import CalibrationOptions
from vecformer_cli.training.loop import reseed
from vecformer_cli.training.machine import Machine
from vecformer_cli.training.objectives.base import Objective
from vecformer_cli.training.objectives.needs import require_fit
from vecformer_cli.training.run import Verb


def shared_defaults(loader: type[Loader]) -> list[Mapping[str, Any]]:
    """What every model starts from on this data."""
    return [GRAPH_TASK_DEFAULTS if loader.level == "graph" else NODE_TASK_DEFAULTS, loader.settings]


class Plan:
    def __init__(self, layers: Iterable[Layer]) -> None:
        self.settings = settings = Settings(layers)
        run = settings.resolve("run", RunOptions)
        preset = registry.models.load(run.model, (Preset, Model))
        if not isinstance(preset, Preset):
            preset = Preset(whole=preset)
        if preset.whole and (run.encoder or run.readout):
            raise VecformerError(f"The model {run.model} is one whole. Leave out --encoder and --readout.")
        self.loader = loader = find_loader(run.dataset)
        usual = preset.encoder, preset.readout_for(loader.level)
        encoder, readout = run.encoder or usual[0], run.readout or usual[1]
        self.run = settings.sections["run"] = run.model_copy(update={"encoder": encoder, "readout": readout})
        self.model_name = run.model if (encoder, readout) == usual else f"{encoder}/{readout}"
        self.has_tuned_preset = run.dataset in preset.by_dataset
        tuned = preset.by_dataset.get(run.dataset, {}) if run.tuned else {}
        settings.add_defaults(
            *shared_defaults(loader), preset.settings, preset.by_level.get(loader.level, {}), tuned
        )

        self._parts: dict[str, Any] = (
            {"model": preset.whole}
            if preset.whole
            else {
                "encoder": registry.encoders.load(str(encoder), Encoder),
                "readout": registry.readouts.load(str(readout), Readout),
            }
        )
        self._size = Layer({}, "ignore")
        settings.layers.append(self._size)
        self.resize({})
        self.dataset_options = settings.resolve("dataset", loader.options_class)
        self.encoding = settings.resolve("features", EncodingOptions)
        self.calibration = settings.resolve("predictions", CalibrationOptions).calibration
        self._declared: Mapping[str, Stage] = (preset.whole or self._parts["readout"]).stages
        self._resolve_stages()
        self._objectives: dict[str, type[Objective]] = {}
        for name in list(self.stages)[-1:]:
            if (objective := self.stages[name].objective.lower()) != self._declared[name].objective:
                self.model_name += f"+{objective}"

    def _resolve_stages(self) -> None:
        # A bare `lr` or `epochs` means the last stage's.
        self.stages = {
            name: self.settings.resolve(name, Stage, stage, bare_keys=name == list(self._declared)[-1])
            for name, stage in self._declared.items()
        }

    @classmethod
    def for_training(cls, layers: Iterable[Layer], verb: Verb) -> Self:
        plan = cls(layers)
        for stage in plan.stages:
            plan.objective_class(stage)
        stages = plan.stages_of(verb)
        if verb == "pretrain" and not stages:
            raise VecformerError(
                f"{plan.model_name} has nothing to pretrain. Train it with: vecformer finetune"
            )
        if stages and not plan.stages[stages[-1]].epochs:
            raise VecformerError(f"The {stages[-1]} stage needs at least 1 epoch. Raise --epochs.")
        return plan

    def stages_of(self, verb: Verb) -> list[str]:
        return list(self.stages)[:-1] if verb == "pretrain" else list(self.stages)

    def objective_class(self, stage: str) -> type[Objective]:
        """Loaded on request, so that scoring a run does not need the plugin that trained it."""
        if stage not in self._objectives:
            name = self.stages[stage].objective.lower()
            self._objectives[stage] = registry.objectives.load(name, Objective)
            self.settings.resolve(name, self._objectives[stage].options_class)
        return self._objectives[stage]

    @property
    def data_name(self) -> str:
        """For people: the dataset, or the chief file of a graph in tables."""
        return str(self.files.get("nodes") or self.files.get("edges") or self.run.dataset)

    def changes_from(self, stored: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
        """As `Settings.changes_from`, but a file may have moved. The data's fingerprint tells the rest."""
        places = ["run.dataset"] * is_path(self.run.dataset) + [f"dataset.{name}" for name in self.files]
        return {
            key: change for key, change in self.settings.changes_from(stored).items() if key not in places
        }

    @property
    def files(self) -> dict[str, Any]:
        """Those of a graph in tables, by their whole paths."""
        return {name: getattr(self.dataset_options, name) for name in FILES if self.run.dataset == "tables"}

    def load_dataset(
        self, data_dir: Path | None, task: Task | None = None, *, reads_labels: bool = True
    ) -> Dataset:
        """`task` is that of the trained run which will read it."""
        purpose = Purpose(self.run.split, task, reads_labels)
        dataset = self.loader(self.run.dataset, self.dataset_options, data_dir, purpose).load(self.run.seed)
        if self.run.positive is not None and dataset.splits and not task:
            dataset = replace(dataset, task=with_positive(dataset.task, self.run.positive))
        self.adopt(dataset)
        return dataset

    def adopt(self, dataset: Dataset) -> None:
        """Resolve the settings that depend on the dataset, which another plan may have loaded."""
        self.dataset_options = self.settings.sections["dataset"] = self.dataset_options.model_copy(
            update=dataset.settled
        )
        self._batch_source: type[BatchSource] = registry.batch_sources.load(dataset.batch_source, BatchSource)
        self.settings.resolve("batches", self._batch_source.options_class)
        self._whole_graph_defaults = whole_graph_defaults(dataset.columns or dataset.graph.x.shape[1])

    @property
    def batching(self) -> str | None:
        """How one graph reaches the model. None for other kinds of data."""
        batches = self.settings.sections["batches"]
        return batches.batching if isinstance(batches, NodeBatchOptions) else None

    def set_batching(self, batching: str) -> None:
        self.settings.sections["batches"] = self.settings.sections["batches"].model_copy(
            update={"batching": batching}
        )

        if batching != "auto":
            self.settings.add_defaults(
                self._whole_graph_defaults if batching == "whole" else BATCHED_DEFAULTS
            )
            self.resize({})
            self._resolve_stages()

    @property
    def footprint(self) -> float:
        return math.prod(
            max((kind.footprint for kind in kinds.values()), default=1)
            for kinds in (self._parts, self._objectives)
        )

    def model_sections(self) -> list[Options]:
        return [self.settings.sections[section] for section in self._parts]

    def model_options(self) -> dict[str, Any]:
        return {key: value for options in self.model_sections() for key, value in options}

    def objective_options(self) -> list[Options]:
        """Of the objectives that have been loaded."""
        return [self.settings.sections[self.stages[stage].objective.lower()] for stage in self._objectives]

    def resize(self, values: Mapping[str, float]) -> None:
        """Set options of the model, over all other settings."""
        self._size.values.update(values)
        for section, part in self._parts.items():
            self.settings.resolve(section, part.options_class)

    def build_model(self, features: Widths, task: Task) -> Model:
        reseed(self.run.seed, "model")
        parts, options = self._parts, self.settings.sections
        if "model" in parts:
            model = parts["model"](features, task, options["model"])
        else:
            encoder = parts["encoder"](features, options["encoder"])
            model = EncoderReadout(encoder, parts["readout"](encoder.width, task, options["readout"]))
        if task.level not in model.levels:
            raise VecformerError(
                f"{self.model_name} cannot do {task.level}-level tasks. Choose another model or readout."
            )
        return model

    def build_objective(
        self, stage: str, model: Model, features: Widths, task: Task, environments: int
    ) -> Objective:
        reseed(self.run.seed, stage)
        kind, name = self.objective_class(stage), self.stages[stage].objective.lower()
        require_fit(kind, name, task, self.batching, environments)
        arguments = model, features, task, self.settings.sections[name]
        return kind(*arguments, environments) if kind.needs_environments else kind(*arguments)

    def build_batch_source(self, model: Model, machine: Machine) -> BatchSource:
        """That of the dataset which was loaded last."""
        kind = self._batch_source
        if self.batching not in (None, "auto", "whole"):
            kind = registry.batch_sources.load(str(self.batching), BatchSource)
        return kind(model, machine.device, self.settings.sections["batches"])
