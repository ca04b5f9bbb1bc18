"""A trained run brought together with data: what evaluate, predict and embed start from."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.base import Dataset, Split, is_labelled
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.identity import Identity, identify, match, one_to_one
from vecformer_cli.datasets.in_memory import FILES
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.memory import settle_batching
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import choose_data_dir, is_given, on_top_of, user_layers
from vecformer_cli.experiments.settings import Layer, Settings
from vecformer_cli.experiments.stages import load_finished_stages, require_same_data
from vecformer_cli.files import PathLike
from vecformer_cli.training.machine import Machine, choose_device
from vecformer_cli.training.run import Run

log = logging.getLogger(__name__)

ENOUGH_LABELS = 0.95  # of those that a run reads as input
_MAY_CHANGE = ("dataset.", "batches.", "run.dataset", "run.split", "run.precision", "run.positive")
_FITTED = ("dataset.categorical", "dataset.task", "dataset.environment")
_ABOUT_LABELS = ("dataset.label", "dataset.unlabelled", "run.split", "run.positive")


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
        keywords = {
            key: value
            for key, value in given.items()
            if key not in ("flags", "settings") and value is not None
        }
        settings = {**given.get("settings", {}), **keywords}
        layers = user_layers(None, given.get("flags"), settings)
        # Not the layers, which also have what a PyG graph implies.
        named = Layer.of({**(given.get("flags") or {}), **settings}, "ignore").values
        self._named = {key.rpartition(".")[2] for key, value in named.items() if value is not None}
        self.is_new_data = any(is_given(name, layers) for name in ("dataset", *FILES))
        # Other data need not have the column or the masks that the run was split by.
        unsplit = [Layer({"split": None}, "ignore")] if self.is_new_data else []
        self.plan = plan = Plan(on_top_of(saved, [*unsplit, *layers]))
        self.split = plan.run.split if "split" in self._named else None
        self._rows: Tensor | None = None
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
        named = {key: change for key, change in changes.items() if key.rpartition(".")[2] in self._named}
        fixed = [change for key, change in changes.items() if not key.startswith(_MAY_CHANGE)]
        fixed += [named[key] for key in _FITTED if key in named]
        if "dataset.weight" in named and not self.run.manifest.settings["dataset"]["weight"]:
            fixed.append(named["dataset.weight"])
        if fixed:
            raise VecformerError(f"A trained run keeps its settings: {'; '.join(fixed)}. Leave those out.")
        if not self._reads_labels and (
            idle := [key.partition(".")[2] for key in _ABOUT_LABELS if key in named]
        ):
            raise VecformerError(
                f"Every row is answered and no label is read, so '{idle[0]}' has no effect. Leave it out."
            )
        return dataset

    def recognise(self, dataset: Dataset, whole: Graph) -> Tensor:
        """For each row of the encoded graph, the row of the run's that it is, or -1."""
        if self._rows is None:
            split = self.run.split()
            used = torch.cat([split["train"], split["valid"]])
            found = match(self.identity, identify(whole, dataset), whole.edge_index, used)
            if self.is_new_data:
                log.warning("%s", found.assumed)
            self._rows = found.rows
        return self._rows

    @cached_property
    def identity(self) -> Identity:
        """A run of format version 1 has only ids, but its own data may still be there."""
        if self.run.manifest.format_version == 1 and self.is_new_data:
            with suppress(VecformerError):
                own = Reading(self.run.path, self.data_dir, None, {}, reads_labels=True)
                require_same_data(self.run, dataset := own.load())
                whole = self.encoding.apply(dataset.graph, dataset)
                return identify(whole, dataset)._replace(is_labelled=is_labelled(whole.y))
        return self.run.identity()

    def job(self, dataset: Dataset, split: Split, whole: Graph | None = None) -> Job:
        """`whole` is the dataset's graph, if it is encoded already."""
        # Layer by layer gives the same numbers, so a run that was trained whole can read a larger graph.
        if self.is_new_data and self.plan.batching == "whole" and not is_given("batching", self._layers):
            self.plan.set_batching("auto")
            settle_batching(self.plan, dataset, self.encoding.features, self.machine.device)
        whole = self.encoding.apply(dataset.graph, dataset) if whole is None else whole
        stored = self.encoding.known_labels[0]
        rows = one_to_one(self.recognise(dataset, whole)) if len(stored) else None
        job = Job(self.plan, dataset, split, self.encoding, self.machine, whole, rows)
        load_finished_stages(self.run, job)
        if self.run.manifest.command == "finetune":
            job.calibration = self.run.calibration()
        # The later periods of its own data are what its test was on.
        if not dataset.periods and (drifted := self.encoding.drift(whole)):
            log.warning(
                "This data has drifted from the training data in %s. The run may do worse on it than it did "
                "in its test.",
                ", ".join(drifted),
            )
        if rows is not None and (found := int(torch.isin(stored, rows).sum())) < ENOUGH_LABELS * len(stored):
            log.warning(
                "The run reads its %s training labels as input, and only %s of those nodes are here. It may "
                "do far worse than it did in its test.",
                f"{len(stored):,}",
                f"{found:,}",
            )
        return job
