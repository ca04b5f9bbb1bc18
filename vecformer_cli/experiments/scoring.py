"""Scores a job's model on every split but the training one."""

from dataclasses import replace
from statistics import median

import torch

from vecformer_cli.core import Predictions
from vecformer_cli.datasets.splits import PARTS, fold_count
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.notes import epoch_limit, is_still_improving, notes_on, positive_class
from vecformer_cli.experiments.verdict import against_baseline, against_rules
from vecformer_cli.models.base import count_parameters
from vecformer_cli.training.inference import smoothing_by_layer
from vecformer_cli.training.loop import Record
from vecformer_cli.training.metrics import per_class_scores
from vecformer_cli.training.result import Result, Scores
from vecformer_cli.training.run import Run

_NOT_LOSSES = ("stage", "epoch", "seconds", "best_epoch")


def summarise(run: Run, job: Job) -> Result:
    """A pretraining run reads no labels here: it reports its last losses."""
    histories = run.histories()
    last = next(reversed(histories.values()), [])
    metrics: dict[str, Scores] = {}
    rules: dict[str, dict[str, Scores]] = {}
    baselines: dict[str, dict[str, Scores]] = {}
    per_class, smoothing, rows = {}, [], {}
    if run.manifest.command == "pretrain":
        metrics["train"] = {name: value for name, value in last[-1].items() if name not in _NOT_LOSSES}
    else:
        smoothing = smoothing_by_layer(job.source, job.subsets["valid"], job.machine)
        for name, subset in job.subsets.items():
            if name == "train" or not len(subset.rows):
                continue
            predictions = job.predict(name)
            metrics[name], rows[name] = _scores(job, predictions), len(subset.rows)
            for rule, logits_of in job.dataset.rules.items():
                guesses = predictions._replace(logits=logits_of(job.encoding.fitted, subset.rows))
                rules.setdefault(rule, {})[name] = _scores(job, guesses)
            if not job.dataset.rules:
                baseline, guesses = _constant_answer(run, job, predictions)
                baselines.setdefault(baseline, {})[name] = _scores(job, guesses)
            if (majority := run.manifest.data.majority_class) is not None:
                metrics[name]["majority_accuracy"] = float((predictions.y == majority).double().mean())
                per_class[name] = per_class_scores(predictions)
    result = Result(
        run=run.path,
        model=job.plan.model_name,
        dataset=job.plan.data_name,
        params=count_parameters(job.model),
        epochs=len(last),
        seconds_per_epoch=_seconds_per_epoch(last),
        stages={
            stage: {
                "epochs": len(history),
                "best_epoch": history[-1]["best_epoch"] if history else 0,
                "seconds_per_epoch": _seconds_per_epoch(history),
            }
            for stage, history in histories.items()
        },
        metrics=metrics,
        per_class=per_class,
        smoothing=smoothing,
        rules=rules,
        verdict=_verdict(job, metrics, rules, baselines),
        baselines=baselines,
        rows=rows,
    )
    return result if run.manifest.command == "pretrain" else _with_notes(result, run, job, last)


def _constant_answer(run: Run, job: Job, predictions: Predictions) -> tuple[str, Predictions]:
    """Its name, and the same answer for every row, from the run's training labels."""
    logits = torch.zeros_like(predictions.logits)
    if (majority := run.manifest.data.majority_class) is not None:
        logits[:, majority] = 1
    name = {"regression": "training mean", "multilabel": "constant answer"}.get(
        job.task.kind, "majority class"
    )
    return name, predictions._replace(logits=job.encoding.in_label_units(logits))


def _with_notes(result: Result, run: Run, job: Job, last: list[Record]) -> Result:
    options, own = dict(job.plan.run), run.split()
    # Data that is named anew is scored on the run's own split, where it has the run's rows.
    if options["split"] is None and all(len(job.split[part]) == len(own[part]) for part in PARTS):
        options = run.manifest.settings["run"]
    folds, limit = fold_count(options["split"]), epoch_limit(job.plan)
    is_validated = bool(last) and any(key.startswith("valid_") for key in last[-1])
    improving = is_validated and is_still_improving(last[-1]["best_epoch"], len(last), limit)
    return replace(
        result,
        positive=positive_class(job.task),
        fold=options["seed"] % folds + 1 if folds else None,
        folds=folds or None,
        still_improving=improving,
        notes=notes_on(job.task, folds, [options["seed"]], result.model * improving, limit),
    )


def _scores(job: Job, predictions: Predictions) -> Scores:
    scores = {metric: job.metric(metric).score(predictions) for metric in job.dataset.metric_names}
    return {metric: score for metric, score in scores.items() if score is not None}


def _verdict(
    job: Job,
    metrics: dict[str, Scores],
    rules: dict[str, dict[str, Scores]],
    baselines: dict[str, dict[str, Scores]],
) -> str:
    metric = job.dataset.metric_names[0]

    def held_out(by_split: dict[str, Scores]) -> Scores:
        return {
            split: each[metric] for split, each in by_split.items() if split != "valid" and metric in each
        }

    for name, by_split in baselines.items():
        model, higher_is_better = job.plan.model_name, job.metric(metric).higher_is_better
        return against_baseline(
            {model: held_out(metrics)}, name, held_out(by_split), metric, higher_is_better=higher_is_better
        )
    if not rules or metric not in metrics.get("test", {}):
        return ""
    sentences = against_rules(
        {job.plan.model_name: metrics["test"][metric]},
        {rule: scores["test"][metric] for rule, scores in rules.items()},
        f"test {metric}",
        higher_is_better=job.metric(metric).higher_is_better,
    )
    return f"{sentences} That is on {len(job.split['test'])} rows of one split; compare gives intervals."


def _seconds_per_epoch(history: list[Record]) -> float:
    return median(record["seconds"] for record in history) if history else 0.0
