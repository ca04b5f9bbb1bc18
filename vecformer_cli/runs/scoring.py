"""Scores an estimator, beside the simple rules, on every split but the training one."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import median

from vecformer_cli.core import Predictions
from vecformer_cli.datasets.base import Dataset
from vecformer_cli.datasets.splits import PARTS, fold_count
from vecformer_cli.estimators import architecture
from vecformer_cli.estimators.rules import baselines_of
from vecformer_cli.runs.folder import Run
from vecformer_cli.runs.notes import UNSCORED, against_baseline, against_rules, is_still_improving, notes_on
from vecformer_cli.runs.results import Result, Scores
from vecformer_cli.runs.setup import Setup
from vecformer_cli.settings.run import RunOptions
from vecformer_cli.training.metrics import load_metric, per_class_scores

_NOT_LOSSES = ("stage", "epoch", "seconds", "best_epoch")


def summarise(run: Run, setup: Setup) -> Result:
    """A pretraining run reads no labels here: it reports its last losses."""
    histories = setup.estimator.histories
    stages: dict[str, Scores] = {
        stage: {
            "epochs": len(history),
            "best_epoch": history[-1]["best_epoch"] if history else 0,
            "seconds_per_epoch": median(record["seconds"] for record in history) if history else 0.0,
        }
        for stage, history in histories.items()
    }
    last = next(reversed(histories.values()), [])
    seconds = next(reversed(stages.values()))["seconds_per_epoch"] if stages else 0.0
    name, data_name = architecture.name_of(setup.settings), setup.settings.data_name
    result = Result(run.path, name, data_name, setup.estimator.params, len(last), seconds, stages, {})
    if run.manifest.command == "pretrain":
        return replace(
            result, metrics={"train": {key: last[-1][key] for key in last[-1] if key not in _NOT_LOSSES}}
        )
    return _with_notes(_with_scores(result, setup, run.manifest.data.majority_class), run, setup)


def scores_of(predictions: Predictions, dataset: Dataset) -> Scores:
    scores = {name: load_metric(name, dataset).score(predictions) for name in dataset.metric_names}
    return {name: score for name, score in scores.items() if score is not None}


def _with_scores(result: Result, setup: Setup, majority: int | None) -> Result:
    data, dataset = setup.data, setup.data.dataset
    scored = {name: subset for name, subset in data.subsets.items() if name != "train" and len(subset.rows)}
    result.smoothing.extend(setup.estimator.smoothing(data.subsets["valid"]))
    for name, subset in scored.items():
        predictions = setup.predictions(name)
        result.metrics[name], result.rows[name] = scores_of(predictions, dataset), len(subset.rows)
        if majority is not None:
            result.metrics[name]["majority_accuracy"] = float((predictions.y == majority).double().mean())
            result.per_class[name] = per_class_scores(predictions)
    for rule, predict in baselines_of(data, majority):
        (result.rules if dataset.rules else result.baselines)[rule] = {
            name: scores_of(setup.predictions(name, predict(subset)), dataset)
            for name, subset in scored.items()
        }
    return replace(result, verdict=_verdict(result, dataset))


def _verdict(result: Result, dataset: Dataset) -> str:
    metric = dataset.metric_names[0]
    is_higher = load_metric(metric, dataset).higher_is_better

    def held_out(by_split: Mapping[str, Scores]) -> Scores:
        return {
            split: each[metric] for split, each in by_split.items() if split != "valid" and metric in each
        }

    for name, by_split in result.baselines.items():
        own = {result.model: held_out(result.metrics)}
        return against_baseline(own, name, held_out(by_split), metric, higher_is_better=is_higher)
    if metric not in result.metrics.get("test", {}):
        return ""
    rules = {rule: scores["test"][metric] for rule, scores in result.rules.items() if rule != result.model}
    sentences = against_rules(
        {result.model: result.metrics["test"][metric]}, rules, f"test {metric}", higher_is_better=is_higher
    )
    return f"{sentences} That is on {result.rows['test']} rows of one split; compare gives intervals."


def _with_notes(result: Result, run: Run, setup: Setup) -> Result:
    options, own, task = setup.settings.run, run.split(), setup.data.task
    # Data that is named anew is scored on the run's own split, where it has the run's rows.
    if options.split is None and all(len(setup.data.split[part]) == len(own[part]) for part in PARTS):
        options = RunOptions.model_construct(**run.manifest.settings["run"])
    folds, limit = fold_count(options.split), architecture.last_stage(setup.settings).epochs
    last = next(reversed(setup.estimator.histories.values()), [])
    is_validated = bool(last) and any(key.startswith("valid_") for key in last[-1])
    improving = is_validated and is_still_improving(last[-1]["best_epoch"], len(last), limit)
    unscored = [] if result.metrics else [UNSCORED]
    return replace(
        result,
        positive=task.positive_class,
        fold=options.data_seed % folds + 1 if folds else None,
        folds=folds or None,
        still_improving=improving,
        notes=unscored + notes_on(task, folds, [options.data_seed], result.model * improving, limit),
    )
