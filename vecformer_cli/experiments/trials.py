"""One trial of a tuning. It trains in memory, and is scored on the validation rows alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.trial import TrialState

from vecformer_cli.core import Stage, VecformerError
from vecformer_cli.datasets.base import Dataset
from vecformer_cli.datasets.splits import fold_count
from vecformer_cli.experiments.assembly import assemble
from vecformer_cli.experiments.notes import epoch_limit, is_still_improving, notes_on, positive_class
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import Request, choose_data_dir
from vecformer_cli.experiments.settings import Layer
from vecformer_cli.experiments.space import search_space, tidy
from vecformer_cli.experiments.stages import build_trainer, epochs_of, monitored_metric
from vecformer_cli.training import team
from vecformer_cli.training.machine import running_on
from vecformer_cli.training.metrics import load_metric
from vecformer_cli.training.trials import Trial

RANDOM_TRIALS = 5  # before the sampler learns from the others, and before any is pruned
REPORTS = 20  # per trial; from the second on, one whose best score is below the others' median is pruned


class Trials:
    def __init__(self, request: Request, plan: Plan, dataset: Dataset) -> None:
        self.request, self.plan, self.dataset, self.space = request, plan, dataset, search_space(plan)
        if (metric := monitored_metric(next(reversed(plan.stages.values()), Stage()), dataset)) is None:
            raise VecformerError("Tuning needs a validation score. Leave out monitor=none.")
        self.metric = metric
        self.higher_is_better = load_metric(self.metric, dataset).higher_is_better

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the data for itself."""
        return _loaded, (self.request,)

    def run(self, earlier: list[Trial], number: int) -> Trial:
        """The first has the defaults. What another draws depends only on its number and on `earlier`."""
        with _quiet_optuna():
            trial = self._study(earlier, number).ask(self.space if number > 1 else None)
            record = Trial(
                number=number, settings={name: tidy(value) for name, value in trial.params.items()}
            )
            try:
                self._train(trial, record)
            except VecformerError as error:  # it diverged, or would not fit
                record.state, record.valid, record.error = "fail", None, str(error)
        return record

    def caveats(self, best: Trial) -> dict[str, Any]:
        """The `positive` and the `notes` of a tuning that this trial won."""
        task, run, limit = self.dataset.task, self.plan.run, epoch_limit(self.plan)
        curve, reports = best.curve, limit // _between_reports(limit)
        is_improving = bool(curve) and is_still_improving(curve.index(curve[-1]) + 1, len(curve), reports)
        notes = notes_on(task, fold_count(run.split), [run.seed], "the best trial" * is_improving, limit)
        return {"positive": positive_class(task), "notes": notes}

    def _study(self, earlier: list[Trial], number: int) -> optuna.Study:
        seed = (self.plan.run.seed * 10_007 + number) % 2**32
        study = optuna.create_study(
            direction="maximize" if self.higher_is_better else "minimize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed),
            pruner=optuna.pruners.MedianPruner(RANDOM_TRIALS, n_warmup_steps=2),
        )
        study.add_trials(
            optuna.trial.create_trial(
                state=TrialState[trial.state.upper()],
                value=trial.valid,
                params=trial.settings,
                distributions={name: self.space[name] for name in trial.settings},
                intermediate_values=dict(enumerate(trial.curve, 1)),
            )
            for trial in earlier
        )
        return study

    def _train(self, trial: optuna.Trial, record: Trial) -> None:
        plan = Plan.for_training([*self.request.layers, Layer.of(record.settings, "ignore")], "finetune")
        job = assemble(plan, self.dataset, team.own_device(self.request.device))
        with running_on(job.machine):
            for name, stage in plan.stages.items():
                trainer, every = build_trainer(job, name), _between_reports(stage.epochs)
                for epoch in epochs_of(job, trainer):
                    if self.request.on_epoch:
                        self.request.on_epoch(epoch, stage)
                    if name == list(plan.stages)[-1] and epoch["epoch"] % every == 0:
                        record.curve.append(trainer.history[epoch["best_epoch"] - 1][f"valid_{self.metric}"])
                        trial.report(record.curve[-1], len(record.curve))
                        if trial.should_prune() and not trainer.finished:
                            record.state, record.valid = "pruned", record.curve[-1]
                            return
            record.valid = job.metric(self.metric).score(job.predict("valid"))


def _between_reports(epochs: int) -> int:
    return max(epochs // REPORTS, 1)


def _loaded(request: Request) -> Trials:
    plan = Plan.for_training(request.layers, "finetune")
    return Trials(request, plan, plan.load_dataset(choose_data_dir(request.data_dir)))


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
