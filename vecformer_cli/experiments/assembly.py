"""From a request to a job that is ready to train. Every check happens here, before anything is written."""

import logging

import torch

from vecformer_cli.datasets.base import Dataset, is_path
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.datasets.leaks import warn_of_leaks
from vecformer_cli.datasets.splits import choose_split, every_row_as
from vecformer_cli.experiments.inheritance import Inheritance
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.memory import settle_batching
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.sizing import require_free_size, size_to_budget
from vecformer_cli.experiments.stages import build_trainer
from vecformer_cli.training.machine import Machine, running_on
from vecformer_cli.training.run import Verb
from vecformer_cli.training.tensorboard import require_tensorboard

log = logging.getLogger(__name__)


def assemble(
    plan: Plan,
    dataset: Dataset,
    device: torch.device,
    parent: Inheritance | None = None,
    verb: Verb = "finetune",
    processes: int = 1,
) -> Job:
    plan.adopt(dataset)
    uses_labels = verb == "finetune" or any(
        plan.objective_class(stage).uses_labels for stage in plan.stages_of(verb)
    )
    if not (dataset.splits or uses_labels):
        rows = torch.arange(len(dataset.graph.y))
        split = every_row_as("train", rows[dataset.periods["train"]] if dataset.periods else rows)
    elif parent:
        split = parent.split(plan, dataset)
    else:
        split = choose_split(dataset, plan.run.split, plan.run.seed)
    encoding = parent.run.encoding() if parent else FeatureEncoding.fit(dataset, split, plan.encoding)
    if uses_labels:
        encoding = encoding.with_labels(dataset, split)
    if plan.run.tensorboard:
        require_tensorboard()
    machine = Machine(device, plan.run.precision)
    with running_on(machine):
        if not parent:
            require_free_size(plan)
        if plan.run.params and not parent:
            size_to_budget(plan, encoding.features, dataset.task)
        settle_batching(plan, dataset, encoding.features, device, processes)
        job = Job(plan, dataset, split, encoding, machine)
        if parent:
            parent.require_fit(job)
        if dataset.fitted_features:
            dataset.fitted_features.review(encoding.fitted, split)
        elif uses_labels and is_path(plan.run.dataset) and len(dataset.graph.x) == len(dataset.graph.y):
            warn_of_leaks(
                dataset.graph.x, dataset.task, dataset.graph.y.numpy(), split["train"].numpy(), "the features"
            )
        for subset in job.subsets.values():
            job.source.prepared(subset.graph)  # where a model refuses a graph
        if encoding.label_columns and job.model.hops == 0:
            log.warning("%s precomputes its features, so label_input cannot reach it.", plan.model_name)
        for stage in plan.stages:
            build_trainer(job, stage)  # so that a fault in a late stage shows now
    return job
