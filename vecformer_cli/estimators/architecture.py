"""From a network's settings to its parts: the model, its stages and their objectives."""

from collections.abc import Mapping
from typing import Any

from vecformer_cli import registry
from vecformer_cli.core import Level, Stage, Task, VecformerError, Widths, did_you_mean
from vecformer_cli.datasets.base import find_loader
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.models.base import Encoder, EncoderReadout, Model, Preset, Readout
from vecformer_cli.settings.resolved import Settings
from vecformer_cli.training.loop import reseed
from vecformer_cli.training.objectives.base import Objective


def preset_of(name: str) -> Preset:
    if name not in registry.models.names() and (hint := did_you_mean(name, registry.estimators.names())):
        raise VecformerError(f"Unknown model '{name}'.{hint}")
    found = registry.models.load(name, (Preset, Model))
    return found if isinstance(found, Preset) else Preset(whole=found)


def parts_of(settings: Settings) -> dict[str, Any]:
    """Their classes, by section."""
    if whole := preset_of(settings.run.model).whole:
        return {"model": whole}
    return {
        "encoder": registry.encoders.load(str(settings.run.encoder), Encoder),
        "readout": registry.readouts.load(str(settings.run.readout), Readout),
    }


def model_options(settings: Settings) -> dict[str, Any]:
    return {
        key: value
        for section in ("model", "encoder", "readout")
        for key, value in settings.sections.get(section, ())
    }


def all_stages(settings: Settings) -> dict[str, Stage]:
    return {name: options for name, options in settings.sections.items() if isinstance(options, Stage)}


def stages_of(settings: Settings) -> dict[str, Stage]:
    """Those that this verb goes through."""
    return dict(list(all_stages(settings).items())[: -1 if settings.verb == "pretrain" else None])


def last_stage(settings: Settings) -> Stage:
    return next(reversed(all_stages(settings).values()), Stage(epochs=0))


def objective_of(stage: Stage) -> type[Objective]:
    return registry.objectives.load(stage.objective.lower(), Objective)


def uses_labels(settings: Settings) -> bool:
    return settings.verb == "finetune" or any(
        objective_of(stage).uses_labels for stage in stages_of(settings).values()
    )


def name_of(settings: Settings) -> str:
    """As `gcn`, `sage/token-attention` or `gat+irm`."""
    run = settings.run
    if not (run.encoder or all_stages(settings)):
        return run.model
    is_usual = (run.encoder, run.readout) == _usual(preset_of(run.model), find_loader(run.dataset).level)
    name = run.model if is_usual else f"{run.encoder}/{run.readout}"
    *_, last_part = parts_of(settings).values()
    usual, objective = (
        next(reversed(last_part.stages.values()), Stage()),
        last_stage(settings).objective.lower(),
    )
    return name if objective == usual.objective else f"{name}+{objective}"


def _usual(preset: Preset, level: Level) -> tuple[str | None, str | None]:
    return preset.encoder_for(level), preset.readout_for(level)


def declare(settings: Settings, level: Level, *shared: Mapping[str, Any]) -> Settings:
    run, preset = settings.run, preset_of(settings.run.model)
    if preset.whole and (run.encoder or run.readout):
        raise VecformerError(f"The model {run.model} is one whole. Leave out --encoder and --readout.")
    encoder, readout = _usual(preset, level)
    tuned = preset.by_dataset.get(run.dataset, {}) if run.tuned else {}
    settings = settings.with_values(
        {"run": {"encoder": run.encoder or encoder, "readout": run.readout or readout}}
    )
    settings = settings.with_defaults(*shared, preset.settings, preset.by_level.get(level, {}), tuned)
    for section, part in parts_of(settings).items():
        settings = settings.with_section(section, part.options_class)
    for name, stage in part.stages.items():  # a bare setting, such as `epochs`, means the last stage's
        settings = settings.with_section(name, Stage, stage, bare_keys=name == list(part.stages)[-1])
    if not settings.trains:  # scoring a run does not need the plugin that trained it
        return settings
    for stage in all_stages(settings).values():
        settings = settings.with_section(stage.objective.lower(), objective_of(stage).options_class)
    if settings.verb == "pretrain" and not stages_of(settings):
        raise VecformerError(
            f"{name_of(settings)} has nothing to pretrain. Train it with: vecformer finetune"
        )
    for name, stage in list(stages_of(settings).items())[-1:]:
        if not stage.epochs:
            raise VecformerError(f"The {name} stage needs at least 1 epoch. Raise --epochs.")
    return settings


def suited_to(settings: Settings, data: EncodedData) -> Settings:
    """Without the summaries that this data does not have."""
    if not len(data.encoding.role_moments):
        settings = settings.with_values({"readout.structure_codes": False})
    if data.task.level != "node" or not data.dataset.has_plain_graphs:
        settings = settings.with_values({"reconstruction.feature_target": "raw"})
    return settings


def rebuilds_smoothed(settings: Settings) -> bool:
    return getattr(settings.sections.get("reconstruction"), "feature_target", None) == "smoothed"


def build_model(settings: Settings, features: Widths, task: Task) -> Model:
    reseed(settings.run.seed, "model")
    if "model" in (parts := parts_of(settings)):
        model = parts["model"](features, task, settings["model"])
    else:
        encoder = parts["encoder"](features, settings["encoder"])
        model = EncoderReadout(encoder, parts["readout"](encoder.width, task, settings["readout"]))
    if task.level not in model.levels:
        raise VecformerError(
            f"{name_of(settings)} cannot do {task.level}-level tasks. Choose another model or readout."
        )
    return model
