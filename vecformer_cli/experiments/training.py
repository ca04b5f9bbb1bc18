"""pretrain and finetune: start a run, start one from another, or resume one."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vecformer_cli.core import Stage, VecformerError
from vecformer_cli.datasets.base import Dataset, Split
from vecformer_cli.datasets.in_memory import InMemory
from vecformer_cli.experiments.assembly import assemble
from vecformer_cli.experiments.attention import describe_attention
from vecformer_cli.experiments.inheritance import Inheritance
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import (
    Request,
    choose_data_dir,
    input_paths,
    note_if_bundled,
    on_top_of,
    user_layers,
)
from vecformer_cli.experiments.scoring import summarise
from vecformer_cli.experiments.settings import Layer
from vecformer_cli.experiments.stages import OnEpoch, require_same_data, run_stages
from vecformer_cli.experiments.together import together
from vecformer_cli.files import PathLike
from vecformer_cli.models.base import count_parameters
from vecformer_cli.training import folders, team
from vecformer_cli.training.calibration import calibrate
from vecformer_cli.training.folders import Output
from vecformer_cli.training.machine import Machine, choose_device, running_on
from vecformer_cli.training.result import Result
from vecformer_cli.training.run import A_RUN, CALIBRATION, DATA, DataSummary, Manifest, Run, Verb

log = logging.getLogger(__name__)


def pretrain(**arguments: Any) -> Result:
    """Run every stage of the model but its last: for VecFormer, learn the codebooks. See `train`.

    Here `epochs` and `lr` mean stage 1's, unless stage 1 is given its own as well.
    """
    return train("pretrain", **arguments)


def finetune(**arguments: Any) -> Result:
    """Run every stage of the model, or with `start_from` its last, and score it. See `train`."""
    return train("finetune", **arguments)


def train(
    verb: Verb,
    /,
    *,
    start_from: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    config: PathLike | None = None,
    flags: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    on_epoch: OnEpoch | None = None,
    **more_settings: Any,
) -> Result:
    """Train into the folder `out`, or a new one under runs/.

    Settings come in `settings` or as keywords, as in `dataset="cora", hidden=64, pretrain={"epochs": 50}`.
    `flags` holds settings that are skipped with a warning, not refused, where they do not apply.
    """
    if start_from and verb == "pretrain":
        raise VecformerError("Only finetune can start from another run.")
    layers = user_layers(config, flags, {**(settings or {}), **more_settings})
    if verb == "pretrain":
        _aim_at_stage_1(layers)
    request = Request(
        verb, layers, data_dir, choose_device(gpu), on_epoch, processes=team.size(), config=config
    )
    source = Path(start_from) if start_from else None
    if source and out and Path(out).resolve() == source.resolve():
        raise VecformerError("--from leaves its run as it is, so --out must be another folder.")
    if resume and not out and not force:
        out = folders.newest_unfinished(A_RUN, lambda path: _plan_to_resume(request, Run.open(path), source))
    return _train(request, Output(A_RUN, out, resume=resume, force=force), source)


def _aim_at_stage_1(layers: list[Layer]) -> None:
    """A config is left as it is: it means the same to every command, and may come from tune."""
    typed = [layer.values for layer in layers[-2:]]  # the flags and the settings
    for name in ("epochs", "lr"):
        if not any(f"pretrain.{name}" in values for values in typed):
            for values in typed:
                if name in values:
                    values[f"pretrain.{name}"] = values.pop(name)
    keys = (key for layer in layers for key in layer.values)
    if later := sorted({key for key in keys if key.removeprefix("finetune.") in Stage.model_fields}):
        log.warning(
            "Stage 1 does not use %s, which the run keeps for finetune --from. For stage 1, set pretrain.%s.",
            ", ".join(later),
            later[0].removeprefix("finetune."),
        )


def start_or_resume(request: Request, folder: Path, source: Path | None = None) -> Result:
    return _train(request, Output(A_RUN, folder, resume=True), source)


def _train(request: Request, output: Output, source: Path | None) -> Result:
    with output:
        run, job = (
            _resume(request, output, Run.open(output.earlier), source)
            if output.earlier
            else _start(request, output, source)
        )
        return _carry_out(run, job, request)


def _start(request: Request, output: Output, source: Path | None) -> tuple[Run, Job]:
    """Everything is checked before anything is written."""
    parent = Inheritance(Run.open(source), request.layers) if source else None
    layers = parent.layers if parent else request.layers
    plan = Plan.for_training(layers, request.verb)
    note_if_bundled(layers)
    data_dir = choose_data_dir(request.data_dir, parent.run if parent else None)
    dataset = plan.load_dataset(data_dir)
    plan.settings.check_all_used(plan.model_name)
    job = assemble(plan, dataset, request.device, parent, request.verb, request.processes)
    manifest = Manifest(
        command=request.verb,
        stages=plan.stages_of(request.verb),
        settings=plan.settings.dump(),
        data=_summarise_data(dataset, job.split, data_dir),
        started_from=str(source.resolve()) if source else None,
    )
    # Saved, so that the run can resume and predict. A comparison's many runs would each hold a copy.
    in_memory = {
        DATA.format(name): given
        for name, given in plan.files.items()
        if isinstance(given, InMemory) and not request.resume_command
    }
    manifest.given_files = [stem + given.ending for stem, given in in_memory.items()]

    def create(folder: Path) -> None:
        for stem, given in in_memory.items():
            given.save(folder / stem)
        Run.create(folder, manifest, job.split, job.identity, job.encoding, parent.run if parent else None)

    inputs = [request.config, source and source / folders.MANIFEST, *input_paths(manifest.settings)]
    words = Path(plan.data_name).stem, plan.model_name, "pretrain" * (request.verb == "pretrain")
    names = [*manifest.file_names, *manifest.given_files]
    return Run(output.begin(create, names, inputs, *words), manifest), job


def _summarise_data(dataset: Dataset, split: Split, data_dir: Path | None) -> DataSummary:
    y = dataset.graph.y
    return DataSummary(
        fingerprint=dataset.fingerprint(),
        task=dataset.task,
        rows=len(y),
        majority_class=int(y[split["train"]].bincount().argmax()) if dataset.task.has_classes else None,
        data_dir=data_dir,
    )


def _plan_to_resume(request: Request, run: Run, source: Path | None) -> Plan:
    if run.manifest.command != request.verb:
        raise VecformerError(
            f"{run.path} is a {run.manifest.command} run. Continue it with: {run.resume_command}"
        )
    if source and str(source.resolve()) != run.manifest.started_from:
        raise VecformerError(
            f"The run {run.path} was not started from {source}. Leave out --from to resume it."
        )
    plan = Plan.for_training(on_top_of(run, request.layers), request.verb)
    require_same_settings(run, plan)
    return plan


def require_same_settings(run: Run, plan: Plan, *, but: str = "") -> None:
    changes = plan.changes_from(run.manifest.settings)
    changes.pop(but, None)
    if changes:
        raise VecformerError(
            f"{run.path} resumes only with its own settings: {'; '.join(changes.values())}. "
            "Leave those out, or start anew."
        )


def _resume(request: Request, output: Output, run: Run, source: Path | None) -> tuple[Run, Job]:
    plan = _plan_to_resume(request, run, source)
    machine = Machine(request.device, plan.run.precision)
    dataset = plan.load_dataset(choose_data_dir(request.data_dir, run), run.manifest.data.task)
    plan.settings.check_all_used(plan.model_name)
    require_same_settings(run, plan)  # now with those of the dataset
    require_same_data(run, dataset)
    dataset = replace(dataset, task=run.manifest.data.task)
    output.begin(lambda _: None, [], [request.config, *input_paths(plan.settings.dump())])
    return run, Job(plan, dataset, run.split(), run.encoding(), machine)


def _carry_out(run: Run, job: Job, request: Request) -> Result:
    try:
        graph = job.subsets["train"].graph
        log.info(
            "%s: %s (%s parameters) on %s (%s nodes, %s features), %s, %s%s",
            run.path,
            job.plan.model_name,
            f"{count_parameters(job.model):,}",
            job.plan.data_name,
            *(f"{size:,}" for size in graph.x.shape),
            job.source,
            job.training_machine,
            f", {request.processes} processes" * (request.processes > 1),
        )
        run_stages(run, job, request.on_epoch, together(run, job, request))
        with running_on(job.machine):
            if run.manifest.command == "finetune":
                if not (run.path / CALIBRATION).exists():
                    run.write_calibration(calibrate(job.predict("valid"), job.plan.calibration))
                job.calibration = run.calibration()
                if attention := describe_attention(job):
                    run.write_attention(attention)
            result = replace(summarise(run, job), run=folders.final(run.path))
        run.write_result(result)
    except KeyboardInterrupt:
        log.warning("Interrupted. Continue with: %s", request.resume_command or run.resume_command)
        raise
    return result
