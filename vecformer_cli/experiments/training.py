"""pretrain and finetune: start a run, start one from another, or resume one."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.base import Dataset, Split, is_path
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.datasets.splits import choose_split
from vecformer_cli.experiments.inheritance import Inheritance
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import PathLike, choose_data_dir, is_given, on_top_of, user_layers
from vecformer_cli.experiments.scoring import summarise
from vecformer_cli.experiments.settings import Layer
from vecformer_cli.experiments.stages import OnEpoch, build_trainer, require_same_data, run_stages
from vecformer_cli.models.base import count_parameters
from vecformer_cli.training import run as runs
from vecformer_cli.training.machine import Machine, running_on
from vecformer_cli.training.result import Result
from vecformer_cli.training.run import DataSummary, Manifest, Run, Verb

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
    if resume and force:
        raise VecformerError("--resume keeps a run and --force replaces it. Give only one of them.")
    if start_from and verb == "pretrain":
        raise VecformerError("Only finetune can start from another run.")
    layers = user_layers(config, flags, {**(settings or {}), **more_settings})
    request = _Request(verb, layers, data_dir, gpu, on_epoch)
    source, folder = (Path(path) if path else None for path in (start_from, out))
    if resume and folder is None:
        return _resume(request, _newest_unfinished(request, source), source)
    if resume and folder and not runs.is_vacant(folder):
        return _resume(request, Run.open(folder), source)
    return _start(request, source, folder, force)


@dataclass(frozen=True)
class _Request:
    verb: Verb
    layers: list[Layer]
    data_dir: PathLike | None
    gpu: int | None
    on_epoch: OnEpoch | None


def _plan(layers: list[Layer]) -> Plan:
    plan = Plan(layers)
    for stage in plan.stages:
        plan.objective_class(stage)
    return plan


def _start(request: _Request, source: Path | None, folder: Path | None, force: bool) -> Result:
    """Everything is checked before anything is written or replaced."""
    parent = Inheritance(Run.open(source), request.layers) if source else None
    if folder:
        _require_free(folder, source, force)
    plan = _plan(parent.layers if parent else request.layers)
    stages = _stages_to_run(plan, request.verb)
    machine = Machine.choose(request.gpu, plan.run.precision)
    if not parent and not is_given("dataset", request.layers):
        log.info("No --dataset given: using the bundled example, %s.", plan.run.dataset)
    data_dir = choose_data_dir(request.data_dir, parent.run if parent else None)
    dataset = plan.load_dataset(data_dir)
    plan.settings.check_all_used(plan.model_name)
    split = parent.split(plan, dataset) if parent else choose_split(dataset, plan.run.split)
    encoding = parent.run.encoding() if parent else FeatureEncoding.fit(dataset.graph.x, plan.encoding)
    with running_on(machine):
        job = Job(plan, dataset, split, encoding, machine)
        if parent:
            parent.require_fit(job)
        for stage in plan.stages:
            build_trainer(job, stage)  # so that a fault in a late stage shows now
        manifest = Manifest(
            command=request.verb,
            stages=stages,
            settings=plan.settings.dump(),
            data=_summarise_data(dataset, split, data_dir),
            started_from=str(source.resolve()) if source else None,
        )
        label = f"{Path(plan.run.dataset).stem}-{plan.model_name}{'-pretrain' * (request.verb == 'pretrain')}"
        folder = folder or runs.new_folder(re.sub(r"[^\w-]+", "-", label))
        with runs.locked(folder):
            _require_free(folder, source, force)  # another process may have been quicker
            run = Run.create(folder, manifest, split, encoding, parent.run if parent else None)
            return _carry_out(run, job, request.on_epoch)


def _require_free(folder: Path, source: Path | None, force: bool) -> None:
    if source and folder.resolve() == source.resolve():
        raise VecformerError("--from leaves its run as it is, so --out must be another folder.")
    if folder.is_file():
        raise VecformerError(f"--out {folder} is a file, and a run is a folder. Choose another path.")
    if not force and not runs.is_vacant(folder):
        raise VecformerError(
            f"{folder} already exists. Add --resume to continue it or --force to replace it, "
            "or choose another --out."
        )


def _stages_to_run(plan: Plan, verb: Verb) -> list[str]:
    stages = plan.stages_of(verb)
    if verb == "pretrain" and not stages:
        raise VecformerError(f"{plan.model_name} has nothing to pretrain. Train it with: vecformer finetune")
    if stages and not plan.stages[stages[-1]].epochs:
        raise VecformerError(f"The {stages[-1]} stage needs at least 1 epoch. Raise --epochs.")
    return stages


def _summarise_data(dataset: Dataset, split: Split, data_dir: Path | None) -> DataSummary:
    y = dataset.graph.y
    return DataSummary(
        fingerprint=dataset.fingerprint(),
        task=dataset.task,
        rows=len(y),
        majority_class=int(y[split["train"]].bincount().argmax()) if dataset.task.has_classes else None,
        data_dir=data_dir,
    )


def _plan_to_resume(request: _Request, run: Run, source: Path | None) -> Plan:
    if run.manifest.command != request.verb:
        raise VecformerError(
            f"{run.path} is a {run.manifest.command} run. Continue it with: {run.resume_command}"
            + (
                f", and build on it with: vecformer finetune --from {run.shell_path}"
                * (request.verb == "finetune")
            )
        )
    if source and str(source.resolve()) != run.manifest.started_from:
        raise VecformerError(
            f"The run {run.path} was not started from {source}. Leave out --from to resume it."
        )
    plan = _plan(on_top_of(run, request.layers))
    _require_same_settings(run, plan)
    return plan


def _require_same_settings(run: Run, plan: Plan) -> None:
    changes = plan.settings.changes_from(run.manifest.settings)
    if is_path(plan.run.dataset):  # it may have moved; the fingerprint will tell
        changes.pop("run.dataset", None)
    if changes:
        raise VecformerError(
            f"The run {run.path} resumes only with its own settings: {'; '.join(changes.values())}. "
            "Leave those out, or start a new run."
        )


def _newest_unfinished(request: _Request, source: Path | None) -> Run:
    for folder in runs.numbered_folders():
        with suppress(VecformerError):  # not a run, or not this one
            run = Run.open(folder)
            if not (folder / runs.RESULT).exists():
                _plan_to_resume(request, run, source)
                return run
    raise VecformerError(
        f"No unfinished {request.verb} run under {runs.RUNS}/ has these settings. "
        "Name one with --out, or leave out --resume."
    )


def _resume(request: _Request, run: Run, source: Path | None) -> Result:
    plan = _plan_to_resume(request, run, source)
    machine = Machine.choose(request.gpu, plan.run.precision)
    dataset = plan.load_dataset(choose_data_dir(request.data_dir, run))
    plan.settings.check_all_used(plan.model_name)
    _require_same_settings(run, plan)  # now with those of the dataset
    require_same_data(run, dataset)
    with running_on(machine), runs.locked(run.path):
        return _carry_out(run, Job(plan, dataset, run.split(), run.encoding(), machine), request.on_epoch)


def _carry_out(run: Run, job: Job, on_epoch: OnEpoch | None) -> Result:
    try:
        graph = job.subsets["train"].graph
        log.info(
            "%s: %s (%s parameters) on %s (%s nodes, %s features), %s",
            run.path,
            job.plan.model_name,
            f"{count_parameters(job.model):,}",
            job.plan.run.dataset,
            *(f"{size:,}" for size in graph.x.shape),
            job.machine,
        )
        run_stages(run, job, on_epoch)
        result = summarise(run, job)
        run.write_result(result.as_json())
    except KeyboardInterrupt:
        log.warning("Interrupted. Continue with: %s", run.resume_command)
        raise
    return result
