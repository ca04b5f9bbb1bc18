"""Trains and scores the runs of a comparison, in its folder."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import mean, median, stdev

import torch

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.splits import fold_count, labels_per_class
from vecformer_cli.estimators.architecture import last_stage
from vecformer_cli.runs.folder import A_RUN, RESULT, Run
from vecformer_cli.runs.notes import notes_on, on_unequal_inputs
from vecformer_cli.runs.results import Comparison, Entry, Result, Scores
from vecformer_cli.runs.training import train
from vecformer_cli.settings.layers import Layer
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import input_paths
from vecformer_cli.studies.comparison_folder import OPENINGS, TUNING_SUFFIX, Study, run_name
from vecformer_cli.studies.cost import peak_memory, spell_seconds
from vecformer_cli.studies.equal_terms import EqualTerms, surviving
from vecformer_cli.studies.tuning import require_trial_count, run_tuning
from vecformer_cli.studies.tuning_folder import A_TUNING
from vecformer_cli.studies.verdict import describe_method, verdicts
from vecformer_cli.training import folders, team
from vecformer_cli.training.folders import Output
from vecformer_cli.training.metrics import load_metric

log = logging.getLogger(__name__)

DEFAULT_SEEDS, MOST_SEEDS = 3, 1000
Order = tuple[Request, Path, int]  # for one run: with its folder, and its trials of tuning


def _carry_out(order: Order) -> tuple[Result, int | None]:
    """The result, and how many MB it took unless it was finished already."""
    request, path, trials = order
    request = replace(request, device=team.own_device(request.device))
    if trials:
        output = Output(A_TUNING, path.with_name(path.name + TUNING_SUFFIX), resume=True)
        request = replace(
            request, layers=(*request.layers, Layer.of(run_tuning(order[0], trials, output).best))
        )
    was_finished = (path / RESULT).exists()
    with peak_memory(request.device) as peak:
        result = train("finetune", request, Output(A_RUN, path, resume=True))
    return result, None if was_finished else peak.bytes >> 20


def _carry_out_or_leave(order: Order) -> int | None:
    with suppress(Exception):  # the first process then meets the fault itself, and records it
        return _carry_out(order)[1]
    return None


class Comparer:
    def __init__(
        self,
        request: Request,
        output: Output,
        models: list[str],
        budgets: list[int],
        seeds: int | None,
        trials: int | None,
    ) -> None:
        """Checks everything, and then begins the folder. Resuming only ever adds models and budgets."""
        if seeds is not None and not 1 <= seeds <= MOST_SEEDS:
            raise VecformerError(f"--seeds is a count from 1 to {MOST_SEEDS}, not {seeds}.")
        if trials is not None:
            require_trial_count(trials)
        blank = Study(models=[], budgets=[], seeds=0, layers=[], data_dir=None, trials=trials or 0)
        self.study = study = Study.open(output.earlier) if output.earlier else blank
        if trials not in (None, study.trials):
            raise VecformerError(
                f"The comparison has --trials {study.trials}, which cannot change. Leave it out."
            )
        self.request = request = request.on_top_of(*map(Layer, study.layers))
        study.budgets = list(dict.fromkeys([*study.budgets, *budgets] or [None]))
        study.data_dir, models = (
            request.data_folder(study.data_dir),
            list(dict.fromkeys(study.models + models)),
        )
        earlier = study.earlier_defaults(output.earlier) if output.earlier else {}
        self.terms = terms = EqualTerms(request, models, study.budgets, study.data_dir, earlier)
        settings, self.metric = terms.first, terms.dataset.metric_names[0]
        place = {"dataset": settings.run.dataset, "split": settings.run.split} | settings.files
        layers = [*(layer.values for layer in request.layers), place, terms.settled]
        study.layers = json.loads(json.dumps(layers, default=str))
        study.models, study.finished = terms.models, False
        study.seeds = seeds or study.seeds or fold_count(settings.run.split) or DEFAULT_SEEDS
        self.seeds = list(range(terms.seed, terms.seed + study.seeds))
        # A resumed comparison takes up the runs that it finds, if they are what it would train.
        parts = [] if output.earlier else [Path(name, kind.marker) for name, kind in study.parts()]
        inputs, name = [request.config, *input_paths(settings.dump())], Path(settings.data_name).stem
        self.folder = output.begin(study.save, [*OPENINGS, folders.PAGE, *parts], inputs, name, "compare")
        self._require_own_runs()
        study.save(self.folder)

    def finish(self) -> None:
        self.study.finished = True
        self.study.save(self.folder)

    def _path(self, entry: Entry, seed: int) -> Path:
        return self.folder / run_name(entry.name, entry.budget, seed)

    def _require_own_runs(self) -> None:
        for entry, seed in product(self.terms.standing(), self.seeds):
            if folders.is_vacant(self._path(entry, seed)):
                continue
            run, settings = Run.open(self._path(entry, seed)), self.terms.settings[entry.key]
            if "run.tuned" in settings.changes_from(run.manifest.settings):
                raise VecformerError(
                    f"{self.folder} used presets tuned for this dataset, and an added model has none. "
                    "Start a new comparison of all the models."
                )
            if not self.study.trials:  # the tuning's folder checks its own
                settings.require_same(run.manifest.settings, run.path, but="run.seed")
            if seed == settings.run.seed:
                run.require_same_data(self.terms.dataset)

    def run(self) -> Comparison:
        terms, runs = self.terms, list(product(self.terms.standing(), self.seeds))
        waiting = [
            terms.seconds[entry.key]
            for entry, seed in runs
            if not (self._path(entry, seed) / RESULT).exists()
        ]
        least, most = (
            spell_seconds(sum(each[end] for each in waiting) * (1 + self.study.trials)) for end in (0, 1)
        )
        span = most if least == most else f"{least} to {most}, as early stopping decides"
        log.info("%s: %d runs to train. Estimated time: %s.", self.folder, len(waiting), span)
        if team.size() > 1:  # into this folder, which all must see; the loop below then finds them finished
            orders = [self._order(*each) for each in runs]
            for (_, path, _), megabytes in zip(orders, team.spread(_carry_out_or_leave, orders), strict=True):
                self._note_memory(path, megabytes)
        results: dict[tuple[str, int | None], list[Result]] = {}
        for entry in terms.standing():
            with surviving(entry):  # all seeds or none: the mean of those that finished would flatter a model
                results[entry.key] = [self._train(entry, seed) for seed in self.seeds]
                self._summarise(entry, results[entry.key])
        improving = dict.fromkeys(
            name for (name, _), own in results.items() if any(each.still_improving for each in own)
        )
        return self._judged(results[terms.standing()[0].key], ", ".join(improving))

    def _judged(self, first: list[Result], improving: str) -> Comparison:
        """Every model's runs scored the same rules and splits, so the `first` model's serve."""
        terms, options, dataset = self.terms, self.terms.first.run, self.terms.dataset
        splits = [Run.open(self.folder / name).split() for name in terms.standing()[0].runs]
        is_fixed = all(torch.equal(split["test"], splits[0]["test"]) for split in splits)
        # A few labels are drawn almost independently, and nearly all other rows test.
        has_few_labels = labels_per_class(options.split) is not None
        overlap = 0 if is_fixed or has_few_labels else len(splits[0]["test"]) / len(splits[0]["train"])
        is_higher, folds = load_metric(self.metric, dataset).higher_is_better, fold_count(options.split)
        entries, baselines = [], []
        sentences: list[str] = []
        for budget in self.study.budgets:
            models = [entry for entry in terms.entries if entry.budget == budget]
            rules = self._rule_entries([result.rules for result in first], budget)
            baselines += (constant := self._rule_entries([result.baselines for result in first], budget))
            entries += models + rules
            sentences += verdicts(
                models, rules, constant, self.metric, higher_is_better=is_higher, overlap=overlap
            )
        kinds = {"single": len(self.seeds) == 1, "fixed": is_fixed, "few": has_few_labels, "random": True}
        kind = next(filter(kinds.get, kinds))
        method = describe_method(self.metric, is_higher, kind, self.study.trials, folds, first[0].baselines)
        limit = max(last_stage(terms.settings[entry.key]).epochs for entry in terms.standing())
        split_seeds = self.seeds if options.split_seed is None else [options.split_seed]
        notes = notes_on(dataset.task, folds, split_seeds, improving, limit)
        notes += on_unequal_inputs(
            {entry.name: terms.reads_structure[entry.key] for entry in terms.standing()}
        )
        about = folders.final(self.folder), terms.first.data_name, dataset.task.level, self.metric, self.seeds
        verdict = " ".join(filter(None, sentences))
        return Comparison(
            *about, entries, verdict, method, baselines, dataset.task.positive_class, folds or None, notes
        )

    def _order(self, entry: Entry, seed: int) -> Order:
        layers, resume = self.terms.layers(entry, seed), folders.resume_command("compare", self.folder)
        request = Request(
            layers, self.request.device, self.study.data_dir, self.request.on_epoch, resume_command=resume
        )
        return request, self._path(entry, seed), self.study.trials

    def _note_memory(self, path: Path, megabytes: int | None) -> None:
        if megabytes is not None:
            self.study.memory_mb[path.name] = megabytes
            self.study.save(self.folder)

    def _train(self, entry: Entry, seed: int) -> Result:
        result, megabytes = _carry_out(self._order(entry, seed))
        self._note_memory(path := self._path(entry, seed), megabytes)
        if not self._is_scored(result.metrics):
            raise VecformerError(f"{self.metric} is undefined on the split of seed {seed}. Change --split.")
        log.info("%s: valid %.4f after %d epochs", path, result.metrics["valid"][self.metric], result.epochs)
        return result

    def _rule_entries(self, by_seed: list[dict[str, dict[str, Scores]]], budget: int | None) -> list[Entry]:
        """A dataset's own metric may be undefined for a constant answer, which is then left out."""
        entries = []
        for name in by_seed[0]:
            if name not in self.study.models and all(self._is_scored(rules[name]) for rules in by_seed):
                entries.append(Entry(name, budget, params=0, is_rule=True))
                self._enter_scores(entries[-1], [rules[name] for rules in by_seed])
        return entries

    def _is_scored(self, metrics: dict[str, Scores]) -> bool:
        return all(self.metric in metrics.get(split, {}) for split in ("valid", "test"))

    def _enter_scores(self, entry: Entry, by_seed: list[dict[str, Scores]]) -> None:
        def scores(split: str) -> list[float]:
            found = (metrics.get(split, {}).get(self.metric) for metrics in by_seed)
            return [score for score in found if score is not None]

        entry.valid_scores, entry.scores = scores("valid"), scores("test")
        entry.valid, entry.mean = mean(entry.valid_scores), mean(entry.scores)
        entry.std = stdev(entry.scores) if len(by_seed) > 1 else None
        further = (split for split in by_seed[0] if split not in ("valid", "test") and scores(split))
        entry.held_out = {split: mean(scores(split)) for split in further}

    def _summarise(self, entry: Entry, results: list[Result]) -> None:
        self._enter_scores(entry, [result.metrics for result in results])
        if self.study.trials or not entry.params:  # only a fit shows how large it is
            entry.params, entry.input_params = round(median(result.params for result in results)), None
            entry.shape = "tuned" * bool(self.study.trials)
        entry.runs = [result.run.name for result in results]
        entry.seconds_per_epoch = median(result.seconds_per_epoch for result in results)
        entry.seconds = mean(
            sum(stage["epochs"] * stage["seconds_per_epoch"] for stage in result.stages.values())
            for result in results
        )
        measured = [self.study.memory_mb[name] for name in entry.runs if name in self.study.memory_mb]
        entry.memory_mb = round(median(measured)) if measured else None
