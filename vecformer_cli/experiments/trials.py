"""Runs a tuning's trials: each trains in memory, and is scored on the validation rows alone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.base import Dataset
from vecformer_cli.experiments.assembly import assemble
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import Request
from vecformer_cli.experiments.settings import Layer
from vecformer_cli.experiments.space import search_space, tidy
from vecformer_cli.experiments.stages import build_trainer
from vecformer_cli.training.machine import running_on
from vecformer_cli.training.metrics import load_metric

log = logging.getLogger(__name__)

RANDOM_TRIALS = 5  # before the sampler learns from the others, and before any is pruned
REPORTS = 20  # per trial; from the second on, one whose best score is below the others' median is pruned

Trial = dict[str, Any]  # number, state, valid, settings


class _FolderIsLocked:
    """The caller holds the folder's lock. Optuna's own would outlive a killed process."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None: ...


class Trials:
    def __init__(self, request: Request, plan: Plan, dataset: Dataset) -> None:
        self.request, self.plan, self.dataset, self.space = request, plan, dataset, search_space(plan)
        monitor = next(reversed(plan.stages.values())).monitor if plan.stages else "default"
        if monitor == "none":
            raise VecformerError("Tuning needs a validation score. Leave out monitor=none.")
        self.metric = dataset.metric_names[0] if monitor == "default" else monitor
        self.higher_is_better = load_metric(self.metric, dataset).higher_is_better

    def run(self, journal: Path, count: int) -> tuple[str, list[Trial], Trial]:
        """The metric, every trial, and the best."""
        with _quiet_optuna():
            _drop_torn_line(journal)
            study = optuna.create_study(
                study_name="tuning",
                storage=JournalStorage(JournalFileBackend(str(journal), _FolderIsLocked())),  # type: ignore[arg-type]
                direction="maximize" if self.higher_is_better else "minimize",
                pruner=optuna.pruners.MedianPruner(RANDOM_TRIALS, n_warmup_steps=2),
                load_if_exists=True,
            )
            for broken_off in study.get_trials(states=[TrialState.RUNNING]):
                study.tell(broken_off.number, state=TrialState.FAIL)
            while (number := len(_ended(study))) < (count if self.space else 1):
                # A seed per trial, so that a resumed search draws what an unbroken one would.
                seed = (self.plan.run.seed * 10_007 + number) % 2**32
                study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
                self._try(study, study.ask(self.space if number else None), number, count)
            ended = _ended(study)
        if not (complete := [trial for trial in ended if trial["state"] == "complete"]):
            raise VecformerError(f"No trial finished. {ended[0]['error']}")
        return (
            self.metric,
            ended,
            (max if self.higher_is_better else min)(complete, key=lambda trial: trial["valid"]),
        )

    def _try(self, study: optuna.Study, trial: optuna.Trial, number: int, count: int) -> None:
        settings = {name: tidy(value) for name, value in trial.params.items()}
        record: Trial = {"number": number + 1, "settings": settings}
        try:
            valid, state = self._train(trial, settings)
        except VecformerError as error:  # it diverged, or would not fit
            valid, state, record["error"] = None, TrialState.FAIL, str(error)
        trial.set_user_attr("record", record | {"state": state.name.lower(), "valid": valid})
        study.tell(trial, valid if state == TrialState.COMPLETE else None, state)
        outcome = (
            record.get("error")
            or f"valid {self.metric} {valid:.4f}{', pruned' * (state == TrialState.PRUNED)}"
        )
        tried = ", ".join(f"{name} {value}" for name, value in settings.items()) or "the defaults"
        log.info("%s, trial %d of %d (%s): %s", self.plan.model_name, number + 1, count, tried, outcome)

    def _train(self, trial: optuna.Trial, settings: dict[str, Any]) -> tuple[float | None, TrialState]:
        plan = Plan.for_training([*self.request.layers, Layer.of(settings, "ignore")], "finetune")
        job = assemble(plan, self.dataset, self.request.device)
        with running_on(job.machine):
            for name, stage in plan.stages.items():
                trainer, every = build_trainer(job, name), max(stage.epochs // REPORTS, 1)
                for record in trainer.epochs(
                    lambda: job.source.batches(job.subsets["train"], training=True), plan.run.seed
                ):
                    if self.request.on_epoch:
                        self.request.on_epoch(record, stage)
                    if name == list(plan.stages)[-1] and record["epoch"] % every == 0:
                        best = trainer.history[record["best_epoch"] - 1][f"valid_{self.metric}"]
                        trial.report(best, record["epoch"] // every)
                        if trial.should_prune() and not trainer.finished:
                            return best, TrialState.PRUNED
            return job.metric(self.metric).score(job.predict("valid")), TrialState.COMPLETE


def _ended(study: optuna.Study) -> list[Trial]:
    """Not those that were broken off."""
    records = (
        (trial.state.name.lower(), trial.user_attrs.get("record"))
        for trial in study.get_trials(deepcopy=False)
    )
    return [record for state, record in records if record and record["state"] == state]


def _drop_torn_line(journal: Path) -> None:
    if journal.exists() and not (content := journal.read_bytes()).endswith(b"\n"):
        journal.write_bytes(content[: content.rfind(b"\n") + 1])


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
