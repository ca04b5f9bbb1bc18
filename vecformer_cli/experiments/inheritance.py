"""`finetune --from RUN`: what a new run takes over from a pretrained one, and what it may change."""

from pathlib import Path

import torch
from torch import Tensor

from vecformer_cli.core import VecformerError, shell_word
from vecformer_cli.datasets.base import Dataset, Split
from vecformer_cli.datasets.identity import match
from vecformer_cli.datasets.splits import choose_split
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import is_given, on_top_of
from vecformer_cli.experiments.settings import Layer
from vecformer_cli.experiments.stages import load_stage, require_same_data
from vecformer_cli.training import team
from vecformer_cli.training.run import Run


class Inheritance:
    """The last stage's weights are never taken over: they have seen labels that a new split may test on."""

    def __init__(self, run: Run, layers: list[Layer]) -> None:
        if not run.pretraining_stages:
            raise VecformerError(f"The run {run.path} has no pretraining to start from. Leave out --from.")
        run.require(*run.pretraining_stages)
        self.run, self._given = run, layers
        was_whole = run.manifest.settings["batches"].get("batching") == "whole"
        wants_batches = was_whole and (is_given("batch_size", layers) or team.size() > 1)
        self.layers = on_top_of(
            run, [Layer({"batching": "auto"} if wants_batches else {}, "ignore"), *layers]
        )

    def split(self, plan: Plan, dataset: Dataset) -> Split:
        """The pretrained run's, unless the user asks for another, or for a seed that draws another."""
        if is_given("split", self._given) or not dataset.splits:
            return choose_split(dataset, plan.run.split, plan.run.seed)
        changes = plan.settings.changes_from(self.run.manifest.settings)
        if not is_given("dataset", self._given) and not any(
            key.startswith(("run.seed", "dataset.")) for key in changes
        ):
            require_same_data(self.run, dataset)
        is_from_a_file = plan.run.split is not None and Path(plan.run.split).is_absolute()
        if is_from_a_file and len(dataset.graph.y) != self.run.manifest.data.rows:
            raise VecformerError(f"The split file of {self.run.path} is for another graph. Give a --split.")
        is_unchanged = (
            "run.seed" not in changes and dataset.fingerprint() == self.run.manifest.data.fingerprint
        )
        return (
            self.run.split()
            if is_from_a_file or is_unchanged
            else choose_split(dataset, plan.run.split, plan.run.seed)
        )

    def require_fit(self, job: Job) -> None:
        run, plan = self.run, job.plan
        changes = plan.settings.changes_from(run.manifest.settings)
        if plan.encoding.label_input and job.encoding.label_columns:  # any share suits the same weights
            changes.pop("features.label_input", None)
        stages = {name: plan.stages[name] for name in run.pretraining_stages if name in plan.stages}
        sections = ("features", *stages, *(stage.objective for stage in stages.values()))
        settled = (
            "run.model",
            "run.encoder",
            "run.readout",
            "run.params",
            "run.grow",
            "readout.codebooks",
            "readout.quantisation",
            "dataset.categorical",
            *(f"{section}." for section in sections),
        )
        conflicts = [change for key, change in changes.items() if key.startswith(settled)]
        if not conflicts and (misfits := [name for stage in stages for name in load_stage(run, stage, job)]):
            of_the_model = ("encoder.", "readout.", "model.")
            conflicts = [change for key, change in changes.items() if key.startswith(of_the_model)] or misfits
        if conflicts:
            raise VecformerError(
                f"These settings do not fit the pretraining in {run.path}: {'; '.join(conflicts)}. "
                "Leave them out, or pretrain again with them."
            )
        if stages and job.dataset.periods:
            self._require_no_future(job)
        in_features = job.dataset.fitted_features is not None and job.dataset.fitted_features.uses_labels
        if in_features or any(plan.objective_class(stage).uses_labels for stage in stages):
            before, rows = run.split(), self._earlier_rows(job)
            if not (
                torch.equal(rows, torch.arange(run.manifest.data.rows))
                and all(torch.equal(rows, before[part]) for part, rows in job.split.items() if part in before)
            ):
                raise VecformerError(
                    f"The pretraining in {run.path} used labels, which would leak into another split. "
                    "Keep its --seed, --split and --dataset, or pretrain again."
                )

    def _earlier_rows(self, job: Job) -> Tensor:
        return match(self.run.identity(), job.identity, job.whole.edge_index, self.run.split()["train"]).rows

    def _require_no_future(self, job: Job) -> None:
        later, is_seen = self._earlier_rows(job)[~job.dataset.periods["train"]], self.run.identity().is_seen
        later = later[later >= 0]
        if seen := len(later) if is_seen is None else int(is_seen[later].sum()):
            raise VecformerError(
                f"The pretraining in {self.run.path} saw {seen:,} nodes from after the training period. "
                f"Pretrain again with this --label and --split {shell_word(job.plan.run.split)}."
            )
