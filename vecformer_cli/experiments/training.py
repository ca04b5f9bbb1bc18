"""pretrain and finetune: start a run, start one from another, or resume one."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from vecformer_cli.core import VecformerError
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
    note_if_bundled,
    on_top_of,
    user_layers,
)
from vecformer_cli.experiments.scoring import summarise
from vecformer_cli.experiments.stages import OnEpoch, require_same_data, run_stages
from vecformer_cli.experiments.together import together
from vecformer_cli.files import PathLike
from vecformer_cli.models.base import count_parameters
from vecformer_cli.training import folders, team
from vecformer_cli.training.calibration import calibrate
from vecformer_cli.training.machine import Machine, choose_device, running_on
from vecformer_cli.training.result import Result
from vecformer_cli.training.run import CALIBRATION, DATA, RESULT, DataSummary, Manifest, Run, Verb

log = logging.getLogger(__name__)


def pretrain(**arguments: Any) -> Result:
    """Run every stage of the model but its last: for VecFormer, learn the codebooks. See `train`."""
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
    folders.require_one_of(resume=resume, force=force)
    if start_from and verb == "pretrain":
        raise VecformerError("Only finetune can start from another run.")
    layers = user_layers(config, flags, {**(settings or {}), **more_settings})
    request = Request(verb, layers, data_dir, choose_device(gpu), on_epoch, processes=team.size())
    source, folder = (Path(path) if path else None for path in (start_from, out))
    if not resume:
        return _start(request, source, folder, force)
    return start_or_resume(request, folder or _newest_unfinished(request, source), source)


def start_or_resume(request: Request, folder: Path, source: Path | None = None) -> Result:
    if folders.is_vacant(folder):
        return _start(request, source, folder, force=False)
    return _resume(request, Run.open(folder), source)


def _start(request: Request, source: Path | None, folder: Path | None, force: bool) -> Result:
    """Everything is checked before anything is written or replaced."""
    parent = Inheritance(Run.open(source), request.layers) if source else None
    if folder and source and folder.resolve() == source.resolve():
        raise VecformerError("--from leaves its run as it is, so --out must be another folder.")
    if folder:
        folders.require_free(folder, force, folders.MANIFEST)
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
    suffix = "pretrain" if request.verb == "pretrain" else ""
    folder = folder or folders.new_numbered(Path(plan.data_name).stem, plan.model_name, suffix)
    with folders.locked(folder):
        folders.require_free(folder, force, folders.MANIFEST)  # another process may have been quicker
        run = Run.create(
            folder, manifest, job.split, job.identity, job.encoding, parent.run if parent else None
        )
        if not request.resume_command:  # a comparison's many runs would each hold a copy
            _keep_given_data(run, plan)
        return _carry_out(run, job, request)


def _keep_given_data(run: Run, plan: Plan) -> None:
    """What came from memory, so that the run can be resumed and can predict its own graph."""
    for name, given in plan.files.items():
        if isinstance(given, InMemory):
            for older in run.path.glob(f"{DATA.format(name)}.*"):
                older.unlink()
            given.save(run.path / DATA.format(name))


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


def _newest_unfinished(request: Request, source: Path | None) -> Path:
    for folder in folders.numbered():
        with suppress(VecformerError):  # not a run, or not this one
            run = Run.open(folder)
            if not (folder / RESULT).exists():
                _plan_to_resume(request, run, source)
                return folder
    raise VecformerError(
        f"No unfinished {request.verb} run under {folders.RUNS}/ has these settings. "
        "Name one with --out, or leave out --resume."
    )


def _resume(request: Request, run: Run, source: Path | None) -> Result:
    plan = _plan_to_resume(request, run, source)
    machine = Machine(request.device, plan.run.precision)
    dataset = plan.load_dataset(choose_data_dir(request.data_dir, run), run.manifest.data.task)
    plan.settings.check_all_used(plan.model_name)
    require_same_settings(run, plan)  # now with those of the dataset
    require_same_data(run, dataset)
    dataset = replace(dataset, task=run.manifest.data.task)
    with folders.locked(run.path):
        return _carry_out(run, Job(plan, dataset, run.split(), run.encoding(), machine), request)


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
            result = summarise(run, job)
        run.write_result(result)
    except KeyboardInterrupt:
        log.warning("Interrupted. Continue with: %s", request.resume_command or run.resume_command)
        raise
    return result
