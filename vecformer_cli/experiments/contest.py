"""Trains a field's runs in a study's folder, and scores them."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import mean, median, stdev
from typing import NamedTuple

import torch

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.splits import fold_count, labels_per_class
from vecformer_cli.experiments.cost import peak_memory, spell_seconds
from vecformer_cli.experiments.field import Field, surviving
from vecformer_cli.experiments.notes import epoch_limit, notes_on, positive_class
from vecformer_cli.experiments.request import Request
from vecformer_cli.experiments.settings import Layer
from vecformer_cli.experiments.stages import OnEpoch, require_same_data
from vecformer_cli.experiments.training import require_same_settings, start_or_resume
from vecformer_cli.experiments.tuning import run_trials
from vecformer_cli.experiments.verdict import against_baseline, against_rules, judge
from vecformer_cli.training import run as runs
from vecformer_cli.training import study as studies
from vecformer_cli.training import team
from vecformer_cli.training.folders import is_vacant
from vecformer_cli.training.result import Comparison, Entry, Result, Scores
from vecformer_cli.training.run import Run
from vecformer_cli.training.study import Study, run_name

log = logging.getLogger(__name__)


class _Order(NamedTuple):
    request: Request
    path: Path
    trials: int


def _carry_out(order: _Order) -> tuple[Result, int | None]:
    """The result, and how many MB it took unless it was finished already."""
    request, path = replace(order.request, device=team.own_device(order.request.device)), order.path
    if order.trials:
        best = run_trials(order.request, order.trials, path.with_name(path.name + studies.TUNING_SUFFIX)).best
        request = replace(request, layers=[*request.layers, Layer.of(best, "ignore")])
    was_finished = (path / runs.RESULT).exists()
    with peak_memory(request.device) as peak:
        result = start_or_resume(request, path)
    return result, None if was_finished else peak.bytes >> 20


def _carry_out_or_leave(order: _Order) -> int | None:
    with suppress(Exception):  # the first process then meets the fault itself, and records it
        return _carry_out(order)[1]
    return None


@dataclass(frozen=True)
class Contest:
    folder: Path
    study: Study
    field: Field
    device: torch.device
    on_epoch: OnEpoch | None

    @property
    def seeds(self) -> list[int]:
        return list(range(self.field.run.seed, self.field.run.seed + self.study.seeds))

    def path(self, entry: Entry, seed: int) -> Path:
        return self.folder / run_name(entry.name, entry.budget, seed)

    def require_own_runs(self) -> None:
        """A run that is here already must be the one that this comparison would train."""
        for entry, seed in product(self.field.standing(), self.seeds):
            if is_vacant(self.path(entry, seed)):
                continue
            run, plan = Run.open(self.path(entry, seed)), self.field.plan(entry)
            if "run.tuned" in plan.settings.changes_from(run.manifest.settings):
                raise VecformerError(
                    f"{self.folder} used presets tuned for this dataset, and an added model has none. "
                    "Start a new comparison of all the models."
                )
            if not self.study.trials:  # the tuning's folder checks its own
                require_same_settings(run, plan, but="run.seed")
            if seed == plan.run.seed:
                require_same_data(run, self.field.dataset)

    def announce(self, seconds: Mapping[tuple[str, int | None], tuple[float, float]]) -> None:
        waiting = [
            seconds[entry.name, entry.budget]
            for entry in self.field.standing()
            for seed in self.seeds
            if not (self.path(entry, seed) / runs.RESULT).exists()
        ]
        least, most = (
            spell_seconds(sum(each[end] for each in waiting) * (1 + self.study.trials)) for end in (0, 1)
        )
        span = most if least == most else f"{least} to {most}, as early stopping decides"
        log.info("%s: %d runs to train. Estimated time: %s.", self.folder, len(waiting), span)

    def hold(self) -> Comparison:
        field = self.field
        if team.size() > 1:
            self._train_in_all_processes()
        results: dict[str, list[Result]] = {}  # by the first seed's run
        for entry in field.standing():
            # All seeds or none: the mean of those that happened to finish would flatter a model.
            with surviving(entry):
                self._summarise(entry, own := [self._train(entry, seed) for seed in self.seeds])
                results[entry.runs[0]] = own
        field.require_any()
        splits = [Run.open(self.folder / name).split() for name in field.standing()[0].runs]
        is_fixed = all(torch.equal(split["test"], splits[0]["test"]) for split in splits)
        # A few labels are drawn almost independently, and nearly all other rows test.
        has_few_labels = labels_per_class(field.run.split) is not None
        overlap = 0 if is_fixed or has_few_labels else len(splits[0]["test"]) / len(splits[0]["train"])
        verdicts: list[str] = []
        entries, baselines = [], []
        first = results[field.standing()[0].runs[0]]  # every model's runs scored the same rules and splits
        for budget in self.study.budgets:
            models = [entry for entry in field.entries if entry.budget == budget]
            rules = self._rule_entries([result.rules for result in first], budget)
            constant = self._rule_entries([result.baselines for result in first], budget)
            entries += models + rules
            baselines += constant
            verdicts += self._verdicts(models, rules, constant, overlap)
        if len(self.seeds) == 1:
            interval = "One seed gives no interval."
        elif is_fixed:
            interval = "The seeds share one split, so its 95% interval covers training noise only."
        elif has_few_labels:
            interval = "Its 95% interval covers the choice of labels and training noise, on this data alone."
        else:
            interval = "Its 95% interval allows for the overlap of random splits (Nadeau and Bengio, 2003)."
        method = (
            f"Scores are {field.metric}, {'higher' if field.higher_is_better else 'lower'} is better, "
            "as mean ± sd over the seeds. The leader is the best on validation, and each difference from it "
            f"is on test, paired by seed. {interval}"
        )
        if self.study.trials:
            method += f" Each run had {self.study.trials} trials of tuning, on its own validation rows."
        if folds := fold_count(field.run.split):
            method += f" Each seed tests one of {folds} folds."
        for name in first[0].baselines:
            method += f" The {name} is a baseline: it gives every row the same answer."
        task, limit = field.dataset.task, max(epoch_limit(field.plan(entry)) for entry in field.standing())
        improving = dict.fromkeys(
            entry.name for entry in field.standing() if any(r.still_improving for r in results[entry.runs[0]])
        )
        return Comparison(
            self.folder,
            field.data_name,
            field.level,
            field.metric,
            self.seeds,
            entries,
            " ".join(filter(None, verdicts)),
            method,
            baselines,
            positive_class(task),
            folds or None,
            notes_on(task, folds, self.seeds, ", ".join(improving), limit),
        )

    def _verdicts(
        self, models: list[Entry], rules: list[Entry], baselines: list[Entry], overlap: float
    ) -> Iterator[str]:
        """At one budget."""
        metric, is_higher = self.field.metric, self.field.higher_is_better
        yield judge(models + rules, higher_is_better=is_higher, overlap=overlap, baselines=baselines)
        scores, constants = (
            {entry.name: {"test": entry.mean, **entry.held_out} for entry in side if entry.mean is not None}
            for side in (models, baselines)
        )
        for name, own in constants.items():
            yield against_baseline(scores, name, own, f"mean {metric}", higher_is_better=is_higher)
        if scores and rules:
            means = [
                {each.name: mean(each.scores) for each in side if each.scores} for side in (models, rules)
            ]
            yield against_rules(means[0], means[1], f"mean test {metric}", higher_is_better=is_higher)

    def _order(self, entry: Entry, seed: int) -> _Order:
        resume = studies.resume_command(self.folder)
        request = Request(
            "finetune",
            self.field.layers(entry, seed),
            self.study.data_dir,
            self.device,
            self.on_epoch,
            resume,
        )
        return _Order(request, self.path(entry, seed), self.study.trials)

    def _train_in_all_processes(self) -> None:
        """Into the comparison's folder, which all must see. `hold` then finds them finished."""
        orders = [self._order(entry, seed) for entry in self.field.standing() for seed in self.seeds]
        for order, megabytes in zip(orders, team.spread(_carry_out_or_leave, orders), strict=True):
            self._note_memory(order.path, megabytes)

    def _note_memory(self, path: Path, megabytes: int | None) -> None:
        if megabytes is not None:
            self.study.memory_mb[path.name] = megabytes
            self.study.save(self.folder)

    def _train(self, entry: Entry, seed: int) -> Result:
        path = self.path(entry, seed)
        result, megabytes = _carry_out(self._order(entry, seed))
        self._note_memory(path, megabytes)
        if not self._is_scored(result.metrics):
            raise VecformerError(
                f"{self.field.metric} is undefined on the split of seed {seed}. Change --split."
            )
        log.info(
            "%s: valid %.4f after %d epochs", path, result.metrics["valid"][self.field.metric], result.epochs
        )
        return result

    def _rule_entries(self, by_seed: list[dict[str, dict[str, Scores]]], budget: int | None) -> list[Entry]:
        """A dataset's own metric may be undefined for a constant answer, which is then left out."""
        entries = []
        for name in by_seed[0]:
            if all(self._is_scored(rules[name]) for rules in by_seed):
                entries.append(Entry(name, budget, params=0, is_rule=True))
                self._enter_scores(entries[-1], [rules[name] for rules in by_seed])
        return entries

    def _is_scored(self, metrics: dict[str, Scores]) -> bool:
        return all(self.field.metric in metrics.get(split, {}) for split in ("valid", "test"))

    def _enter_scores(self, entry: Entry, by_seed: list[dict[str, Scores]]) -> None:
        def scores(split: str) -> list[float]:
            found = (metrics.get(split, {}).get(self.field.metric) for metrics in by_seed)
            return [score for score in found if score is not None]

        entry.valid_scores, entry.scores = scores("valid"), scores("test")
        entry.valid, entry.mean = mean(entry.valid_scores), mean(entry.scores)
        entry.std = stdev(entry.scores) if len(by_seed) > 1 else None
        further = (split for split in by_seed[0] if split not in ("valid", "test") and scores(split))
        entry.held_out = {split: mean(scores(split)) for split in further}

    def _summarise(self, entry: Entry, results: list[Result]) -> None:
        self._enter_scores(entry, [result.metrics for result in results])
        if self.study.trials:
            entry.params = round(median(result.params for result in results))
            entry.input_params = None
            entry.shape = "tuned"
        entry.runs = [result.run.name for result in results]
        entry.seconds_per_epoch = median(result.seconds_per_epoch for result in results)
        entry.seconds = mean(
            sum(stage["epochs"] * stage["seconds_per_epoch"] for stage in result.stages.values())
            for result in results
        )
        measured = [self.study.memory_mb[name] for name in entry.runs if name in self.study.memory_mb]
        entry.memory_mb = round(median(measured)) if measured else None
