"""One trial of a tuning. It trains in memory, and is scored on the validation rows alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from vecformer_cli.core import Stage, VecformerError
from vecformer_cli.datasets.splits import fold_count
from vecformer_cli.estimators.architecture import all_stages, last_stage
from vecformer_cli.estimators.base import Context
from vecformer_cli.runs.notes import is_still_improving, notes_on
from vecformer_cli.runs.setup import Setup, encode, for_dataset, load_dataset, require_validation, resolve
from vecformer_cli.settings.layers import Layer
from vecformer_cli.settings.request import Request
from vecformer_cli.studies.search_space import search_space, tidy
from vecformer_cli.studies.tuning_folder import Trial
from vecformer_cli.training import team
from vecformer_cli.training.loop import Record, reseed
from vecformer_cli.training.metrics import load_metric, monitored

RANDOM_TRIALS = 5  # before the sampler learns from the others, and before any is pruned
REPORTS = 20  # per trial; from the second on, one whose best score is below the others' median is pruned


class Trials:
    def __init__(self, request: Request, data_dir: Path | None, earlier_defaults: dict[str, Any]) -> None:
        dataset = load_dataset(
            settings := resolve([Layer(earlier_defaults, "default"), *request.layers]), data_dir
        )
        self.request, self.settings = request, for_dataset(settings, dataset)
        self._arguments = request, data_dir, earlier_defaults
        require_validation(self.settings)
        self.space, self.data = search_space(self.settings), encode(self.settings, dataset)
        if (metric := monitored(last_stage(self.settings), dataset)) is None:
            raise VecformerError("Tuning needs a validation score. Leave out monitor=none.")
        self.metric, self.higher_is_better = metric, load_metric(metric, dataset).higher_is_better
        self._set_up({})  # a fault here is no trial's

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the data for itself."""
        return Trials, self._arguments

    def _set_up(self, values: dict[str, Any]) -> Setup:
        settings = replace(self.settings, given=(*self.settings.given, Layer(values))).with_values(values)
        return Setup.of(
            settings,
            self.data,
            replace(self.request, device=team.own_device(self.request.device), processes=1),
        )

    def run(self, earlier: list[Trial], number: int) -> Trial:
        """The first has the defaults. What another draws depends only on its number and on `earlier`."""
        with _quiet_optuna():
            trial = self._study(earlier, number).ask(self.space if number > 1 else None)
            record = Trial(
                number=number, settings={name: tidy(value) for name, value in trial.params.items()}
            )
            try:
                self._train(trial, record)
            except optuna.TrialPruned:
                record.state, record.valid = "pruned", record.curve[-1]
            except VecformerError as error:  # it diverged, or would not fit
                record.state, record.valid, record.error = "fail", None, str(error)
        return record

    def notes(self, best: Trial) -> list[str]:
        """On a tuning that this trial won."""
        run, curve, limit = self.settings.run, best.curve, last_stage(self.settings).epochs
        reports = limit // _between_reports(limit)
        is_improving = bool(curve) and is_still_improving(curve.index(curve[-1]) + 1, len(curve), reports)
        return notes_on(
            self.data.task, fold_count(run.split), [run.data_seed], "the best trial" * is_improving, limit
        )

    def _study(self, earlier: list[Trial], number: int) -> optuna.Study:
        seed = (self.settings.run.seed * 10_007 + number) % 2**32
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
        setup = self._set_up(record.settings)

        def on_epoch(epoch: Record, stage: Stage) -> None:
            if self.request.on_epoch:
                self.request.on_epoch(epoch, stage)
            if (
                epoch["stage"] == list(all_stages(setup.settings))[-1]
                and epoch["epoch"] % _between_reports(stage.epochs) == 0
            ):
                history = setup.estimator.histories[epoch["stage"]]
                record.curve.append(history[epoch["best_epoch"] - 1][f"valid_{self.metric}"])
                trial.report(record.curve[-1], len(record.curve))
                if trial.should_prune() and not stage.is_over(history):
                    raise optuna.TrialPruned

        reseed(setup.settings.run.seed, "fit")
        setup.estimator.fit(
            self.data.subsets["train"], self.data.subsets["valid"], Context(on_epoch=on_epoch)
        )
        record.valid = load_metric(self.metric, self.data.dataset).score(setup.predictions("valid"))


def _between_reports(epochs: int) -> int:
    return max(epochs // REPORTS, 1)


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
