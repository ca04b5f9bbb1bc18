"""A trained run brought together with data: what evaluate, predict and embed start from."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.base import Dataset, Split
from vecformer_cli.datasets.in_memory import FILES
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.memory import settle_batching
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import choose_data_dir, is_given, on_top_of, user_layers
from vecformer_cli.experiments.settings import Layer, Settings
from vecformer_cli.experiments.stages import load_finished_stages
from vecformer_cli.files import PathLike
from vecformer_cli.training.machine import Machine, choose_device
from vecformer_cli.training.run import Run

log = logging.getLogger(__name__)

ENOUGH_LABELS = 0.95  # of those that a run reads as input
_MAY_CHANGE = ("dataset.", "batches.", "run.dataset", "run.split", "run.precision")


class Reading:
    def __init__(
        self,
        run: PathLike,
        data_dir: PathLike | None,
        gpu: int | None,
        given: Mapping[str, Any],
        *,
        reads_labels: bool,
    ) -> None:
        """`given` has settings, in keywords or in `settings` and `flags`, as for training."""
        self.run = saved = Run.open(Path(run))
        saved.require(*saved.manifest.stages)
        keywords = {key: value for key, value in given.items() if key not in ("flags", "settings")}
        layers = user_layers(None, given.get("flags"), {**given.get("settings", {}), **keywords})
        self.is_new_data = any(is_given(name, layers) for name in ("dataset", *FILES))
        # Other data need not have the column or the masks that the run was split by.
        unsplit = [Layer({"split": None}, "ignore")] if self.is_new_data else []
        self.plan = plan = Plan(on_top_of(saved, [*unsplit, *layers]))
        self.split = plan.run.split if given.get("split") else None
        self.machine, self.encoding = Machine(choose_device(gpu), plan.run.precision), saved.encoding()
        self.data_dir = choose_data_dir(data_dir, saved)
        self._layers, self._reads_labels = layers, reads_labels

    def require_classifier(self) -> None:
        if self.run.manifest.command == "pretrain":
            raise VecformerError(
                f"The run {self.run.path} is only pretrained, so it has no classifier. "
                f"Use the run that this makes: vecformer finetune --from {self.run.shell_path}"
            )

    def load(self) -> Dataset:
        dataset = self.plan.load_dataset(
            self.data_dir, self.run.manifest.data.task, reads_labels=self._reads_labels
        )
        given = Settings(self._layers)
        given.known_keys = self.plan.settings.known_keys
        given.check_all_used(self.plan.model_name)
        changes = self.plan.settings.changes_from(self.run.manifest.settings)
        if fixed := [change for key, change in changes.items() if not key.startswith(_MAY_CHANGE)]:
            raise VecformerError(f"A trained run keeps its settings: {'; '.join(fixed)}. Leave those out.")
        return dataset

    def job(self, dataset: Dataset, split: Split) -> Job:
        # Layer by layer gives the same numbers, so a run that was trained whole can read a larger graph.
        if self.is_new_data and self.plan.batching == "whole" and not is_given("batching", self._layers):
            self.plan.set_batching("auto")
            settle_batching(self.plan, dataset, self.encoding.features, self.machine.device)
        job = Job(self.plan, dataset, split, self.encoding, self.machine)
        load_finished_stages(self.run, job)
        if self.run.manifest.command == "finetune":
            job.calibration = self.run.calibration()
        if drifted := self.encoding.drift(job.subsets["train"].graph):
            log.warning(
                "This data has drifted from the training data in %s. The run may do worse on it than it did "
                "in its test.",
                ", ".join(drifted),
            )
        found, stored = self.encoding.labels_found(job.subsets["train"].graph)
        if found < ENOUGH_LABELS * stored:
            log.warning(
                "The run reads its %s training labels as input, and only %s of those nodes are here with "
                "the same features. It may do far worse than it did in its test.",
                f"{stored:,}",
                f"{found:,}",
            )
        return job
