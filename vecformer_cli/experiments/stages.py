"""Takes a job through a run's stages, from wherever the run's folder says that it stands."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

from vecformer_cli.core import Batch, Predictions, Stage, VecformerError
from vecformer_cli.datasets.base import Dataset
from vecformer_cli.experiments.job import Job
from vecformer_cli.training.folders import MANIFEST, damaged, final
from vecformer_cli.training.inference import NotFiniteError
from vecformer_cli.training.loop import Monitor, Record, StageTrainer, is_trainable
from vecformer_cli.training.machine import running_on
from vecformer_cli.training.masking import drop_edges, hide_all_labels, hide_some_labels
from vecformer_cli.training.run import Run
from vecformer_cli.training.tensorboard import tensorboard_log

log = logging.getLogger(__name__)

OnEpoch = Callable[[Record, Stage], None]

# A checkpoint is due after this long, or later if that keeps its cost under this share of the time.
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 2.0, 0.02


def require_same_data(run: Run, dataset: Dataset) -> None:
    if dataset.fingerprint() != run.manifest.data.fingerprint:
        raise VecformerError(
            f"The data is not what the run {run.path} was trained on: its features, edges or labels differ. "
            "Point to the original. To score new data, name it with --dataset, or --nodes and --edges."
        )


def load_stage(run: Run, stage: str, job: Job) -> list[str]:
    """Load what the stage learned into the job's model. If any of it does not fit, name that instead."""
    weights, own = run.read_stage(stage)[0], job.model.state_dict()
    names = own.keys() | weights.keys()
    if stage in run.pretraining_stages:  # what it left untouched may have another shape by now
        parameters = dict(job.model.named_parameters())
        buffers = own.keys() - parameters.keys()
        names = {name for name in names if name in buffers or is_trainable(name, job.plan.stages[stage])}
    misfits = [
        name
        for name in names
        if name not in own or name not in weights or own[name].shape != weights[name].shape
    ]
    if not misfits:
        job.model.enter(stage)
        job.model.load_state_dict({name: weights[name] for name in names}, strict=False)
    return sorted(misfits)


def load_finished_stages(run: Run, job: Job) -> None:
    if run.manifest.stages != job.plan.stages_of(run.manifest.command):
        raise damaged(run.path, MANIFEST, f"its stages are not those of {job.plan.model_name}")
    for stage in filter(run.has_finished, run.manifest.stages):
        if misfits := load_stage(run, stage, job):
            raise damaged(run.path, MANIFEST, f"its settings do not fit the saved weight {misfits[0]}")


def build_trainer(job: Job, name: str) -> StageTrainer:
    stage = job.plan.stages[name]
    objective = job.plan.build_objective(name, job.model, job.encoding.features, job.task, job.environments)
    return StageTrainer(
        name, stage, objective.to(job.machine.device), job.training_machine, _monitor(job, stage)
    )


def monitored_metric(stage: Stage, dataset: Dataset) -> str | None:
    return {"none": None, "default": dataset.metric_names[0]}.get(stage.monitor, stage.monitor)


def _monitor(job: Job, stage: Stage) -> Monitor | None:
    if (name := monitored_metric(stage, job.dataset)) is None:
        return None
    metric = job.metric(name)

    def score(predictions: Predictions) -> float:
        if (value := metric.score(predictions)) is None:
            raise VecformerError(
                f"{name} is undefined on the validation rows. Change --split or --set monitor=."
            )
        return value

    return Monitor(name, lambda: score(job.predict("valid", job.training_machine)), metric.higher_is_better)


def run_stages(
    run: Run,
    job: Job,
    on_epoch: OnEpoch | None,
    with_team: Callable[[StageTrainer], AbstractContextManager[None]],
) -> None:
    load_finished_stages(run, job)
    records: list[Record] = []
    for name in run.manifest.stages:
        if run.has_finished(name):
            records += run.read_stage(name)[1]
            continue
        trainer = build_trainer(job, name)
        if checkpoint := run.read_checkpoint(name):
            trainer.restore(*checkpoint)
            log.info("Resuming %s after epoch %d.", name, len(trainer.history))
        run.restart_log(records + trainer.history)
        try:
            # Per stage, so that each hands its memory back.
            with (
                running_on(job.machine),
                with_team(trainer),
                tensorboard_log(run, job.plan.run.tensorboard, records + trainer.history) as to_tensorboard,
            ):
                for record in _train(run, job, trainer):
                    to_tensorboard(record)
                    if on_epoch:
                        on_epoch(record, trainer.stage)
        except NotFiniteError as error:
            is_kept = records and run.path == final(run.path)  # a replacement that fails is dropped
            keep = f" --from {run.shell_path}" if is_kept and name not in run.pretraining_stages else ""
            rate = "--lr" if name == run.manifest.stages[-1] else f"--set {name}.lr"
            raise VecformerError(
                f"Training diverged: the loss turned NaN or infinite in epoch {len(trainer.history) + 1} of "
                f"{name}. What {final(run.path)} had saved is intact. Start a new run{keep} with "
                f"{rate} below {trainer.stage.lr:g}."
            ) from error
        run.finish_stage(name, job.model.state_dict(), trainer.history)
        records += trainer.history


def epochs_of(job: Job, trainer: StageTrainer) -> Iterator[Record]:
    def batches() -> Iterable[Batch]:
        if trainer.objective.uses_labels:
            whole = job.source.batches(job.subsets["train"], training=True)
        else:
            whole = job.source.unlabelled_batches(job.subsets["train"])
        return (_masked(batch, job, trainer) for batch in whole)

    return trainer.epochs(batches, job.plan.run.seed)


def _masked(batch: Batch, job: Job, trainer: StageTrainer) -> Batch:
    if columns := job.encoding.label_columns:
        if trainer.objective.uses_labels:
            batch = hide_some_labels(batch, columns, job.plan.encoding.label_input)
        else:
            batch = hide_all_labels(batch, columns)
    return drop_edges(batch, trainer.stage.edge_dropout) if trainer.stage.edge_dropout else batch


def _train(run: Run, job: Job, trainer: StageTrainer) -> Iterator[Record]:
    checkpoint_due = 0.0
    for record in epochs_of(job, trainer):
        if (now := time.monotonic()) >= checkpoint_due:
            run.write_checkpoint(trainer.state_tensors(), trainer.history)
            checkpoint_due = now + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / CHECKPOINT_SHARE)
        run.log(record)
        yield record
