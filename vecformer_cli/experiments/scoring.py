"""Scores a job's model on every split but the training one."""

from statistics import median

from vecformer_cli.core import Predictions
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.verdict import against_rules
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
    per_class, smoothing = {}, []
    if run.manifest.command == "pretrain":
        metrics["train"] = {name: value for name, value in last[-1].items() if name not in _NOT_LOSSES}
    else:
        smoothing = smoothing_by_layer(job.source, job.subsets["valid"], job.machine)
        for name, subset in job.subsets.items():
            if name == "train" or not len(subset.rows):
                continue
            predictions = job.predict(name)
            metrics[name] = _scores(job, predictions)
            for rule, logits_of in job.dataset.rules.items():
                guesses = predictions._replace(logits=logits_of(job.encoding.fitted, subset.rows))
                rules.setdefault(rule, {})[name] = _scores(job, guesses)
            if (majority := run.manifest.data.majority_class) is not None:
                metrics[name]["majority_accuracy"] = float((predictions.y == majority).double().mean())
                per_class[name] = per_class_scores(predictions)
    return Result(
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
        verdict=_verdict(job, metrics, rules),
    )


def _scores(job: Job, predictions: Predictions) -> Scores:
    scores = {metric: job.metric(metric).score(predictions) for metric in job.dataset.metric_names}
    return {metric: score for metric, score in scores.items() if score is not None}


def _verdict(job: Job, metrics: dict[str, Scores], rules: dict[str, dict[str, Scores]]) -> str:
    metric = job.dataset.metric_names[0]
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
