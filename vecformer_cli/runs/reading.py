"""A finished run in memory, which reads its own data or other data with the same columns."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from vecformer_cli.core import VecformerError, shell_word
from vecformer_cli.datasets.base import Dataset, Split, find_loader, is_labelled, no_labels
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.identity import Identity, identify, match, one_to_one
from vecformer_cli.datasets.splits import choose_split, every_row_as
from vecformer_cli.runs.folder import Run
from vecformer_cli.runs.other_data import split_in, with_classes_of, without_used_rows
from vecformer_cli.runs.setup import Setup, estimator_class, for_dataset, load_dataset, resolve, run_settings
from vecformer_cli.settings.layers import Layer, by_name, typed
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import Settings, input_paths
from vecformer_cli.settings.run import FILES
from vecformer_cli.training.calibration import UNCALIBRATED

log = logging.getLogger(__name__)

ENOUGH_LABELS = 0.95  # of those that a run reads as input
_MAY_CHANGE = ("dataset.", "batches.", "run.dataset", "run.split", "run.precision", "run.positive")
_FITTED = ("dataset.categorical", "dataset.task", "dataset.environment")
_ABOUT_LABELS = ("dataset.label", "dataset.unlabelled", "run.split", "run.split_seed", "run.positive")


def _is_new_data(request: Request) -> bool:
    return bool(by_name(request.layers).keys() & {"dataset", *FILES})


class TrainedRun:
    def __init__(self, path: Path) -> None:
        self.run = run = Run.open(path)
        run.require()
        self.task, self.encoding, self.split = run.manifest.data.task, run.encoding(), run.split()
        self.calibration = run.calibration() if run.manifest.command == "finetune" else UNCALIBRATED
        self._stored = run.stored_settings()
        # Its data may be gone, and is not needed to build the estimator.
        kind = estimator_class(settings := run_settings([self._stored], run.manifest.command, trains=False))
        settings = kind.declare(settings, self.task.level)
        self.estimator = kind.create(settings, self.encoding.features, self.task)
        run.load_into(self.estimator, settings)
        if self.encoding.knows_nodes:
            self.identity = self.identity  # read now, as every prediction needs it

    @cached_property
    def identity(self) -> Identity:
        """A run of format version 1 has only ids, but its own data may still be there."""
        if self.run.manifest.format_version == 1:
            with suppress(VecformerError):
                own = resolve([self._stored], self.run.manifest.command, trains=False)
                self.run.require_same_data(
                    dataset := load_dataset(own, self.run.manifest.data.data_dir, self.task)
                )
                whole = self.encoding.apply(dataset.graph, dataset)
                return identify(whole, dataset)._replace(is_labelled=is_labelled(whole.y))
        return self.run.identity()

    def require_classifier(self) -> None:
        if self.run.manifest.command == "pretrain":
            raise VecformerError(
                f"The run {self.run.path} is only pretrained, so it has no classifier. "
                f"Use the run that this makes: vecformer finetune --from {shell_word(self.run.path)}"
            )

    def _settings_for(self, request: Request) -> Settings:
        # Other data need not have the column or the masks that the run was split by, and may be larger.
        implied: dict[str, str | None] = {"split": None} if _is_new_data(request) else {}
        if _is_new_data(request) and self._stored.values.get("batches.batching") == "whole":
            implied["batching"] = "auto"
        return resolve(
            [self._stored, Layer(implied), *request.layers], self.run.manifest.command, trains=False
        )

    def input_paths(self, request: Request) -> list[Path]:
        """Those of this request and of the run itself."""
        now, before = map(input_paths, (self._settings_for(request).dump(), self.run.manifest.settings))
        return [*now, *before, *self.run.saved_data().values()]

    def _load(self, request: Request, *, reads_labels: bool) -> tuple[Settings, Dataset]:
        settings, stored = self._settings_for(request), self.run.manifest.settings
        if not reads_labels and (command := find_loader(settings.run.dataset).predict_command):
            raise VecformerError(f"This kind of data has its own command: {command}")
        data_dir = request.data_folder(self.run.manifest.data.data_dir)
        dataset = load_dataset(settings, data_dir, self.task, reads_labels=reads_labels)
        changes = (settings := for_dataset(settings, dataset)).changes_from(stored)
        in_call = {key for key in changes if key.partition(".")[2] in by_name(typed(request.layers))}
        has_weights = stored["dataset"].get("weight")
        fitted = in_call & {*_FITTED, *["dataset.weight"] * (not has_weights)}
        if fixed := [
            change for key, change in changes.items() if key in fitted or not key.startswith(_MAY_CHANGE)
        ]:
            raise VecformerError(f"A trained run keeps its settings: {'; '.join(fixed)}. Leave those out.")
        for key in sorted(in_call.intersection(_ABOUT_LABELS)) if not reads_labels else ():
            raise VecformerError(f"No label is read here, so '{key.partition('.')[2]}' has no effect.")
        return settings, dataset

    def on_every_row(self, request: Request) -> Setup:
        """With all rows in `test`. No label is read."""
        settings, dataset = self._load(request, reads_labels=False)
        if dataset.task.level != self.task.level:
            raise VecformerError(f"The run predicts {self.task.level}s. Give it data of its own kind.")
        dataset.graph.y = no_labels(self.task, count := len(dataset.graph.y))
        dataset = replace(dataset, task=self.task, held_out={})
        whole = self.encoding.apply(dataset.graph, dataset)
        rows = self._recognise(dataset, whole, request) if self.encoding.knows_nodes else None
        return self._set_up(
            settings, request, dataset, every_row_as("test", torch.arange(count)), whole, rows
        )

    def on_labelled_rows(self, request: Request) -> Setup:
        """With none in `test` that the run was trained or selected on."""
        self.require_classifier()
        settings, dataset = self._load(request, reads_labels=True)
        if not _is_new_data(request):
            self.run.require_same_data(dataset)
        if not dataset.splits:
            raise VecformerError("The data has no labels. Name their column with --label.")
        whole = self.encoding.apply(dataset.graph, dataset)  # features that do not fit are said first
        dataset, split, rows = with_classes_of(self.task, dataset), self.split, None
        if self.task.has_classes:
            whole.y = dataset.graph.y
        if _is_new_data(request) and dataset.fingerprint() != self.run.manifest.data.fingerprint:
            split = split_in(dataset, split, self.identity, rows := self._recognise(dataset, whole, request))
        if by_name(typed(request.layers)).keys() & {"split", "split_seed"}:
            split = without_used_rows(
                choose_split(dataset, settings.run.split, settings.run.data_seed), split
            )
        if not any(len(each) for part, each in split.items() if part != "train"):
            raise VecformerError(
                "The run was trained on all the rows that there are to score. Give it others."
            )
        return self._set_up(settings, request, dataset, split, whole, rows)

    def was_fitted_on(self, data: EncodedData) -> Tensor:
        """Per row, whether the run was trained or selected on it."""
        used = torch.cat([self.split["train"], self.split["valid"]])
        return torch.isin(match(self.identity, data.identity, data.whole.edge_index, used).rows, used)

    def _recognise(self, dataset: Dataset, whole: Graph, request: Request) -> Tensor:
        """For each row, the row of the run's that it is, or -1."""
        used = torch.cat([self.split["train"], self.split["valid"]])
        found = match(self.identity, identify(whole, dataset), whole.edge_index, used)
        if _is_new_data(request):
            log.warning("%s", found.assumed)
        return found.rows

    def _set_up(
        self,
        settings: Settings,
        request: Request,
        dataset: Dataset,
        split: Split,
        whole: Graph,
        rows: Tensor | None,
    ) -> Setup:
        # The later periods of its own data are what its test was on.
        if not dataset.periods and (drifted := self.encoding.drift(whole)):
            log.warning(
                "This data has drifted from the training data in %s. The run may do worse on it than it did "
                "in its test.",
                ", ".join(drifted),
            )
        rows, stored = None if rows is None else one_to_one(rows), self.encoding.known_labels[0]
        if rows is not None and (found := int(torch.isin(stored, rows).sum())) < ENOUGH_LABELS * len(stored):
            log.warning(
                "The run reads its %s training labels as input, and only %s of those nodes are here. It may "
                "do far worse than it did in its test.",
                f"{len(stored):,}",
                f"{found:,}",
            )
        data = EncodedData(dataset, split, self.encoding, whole, rows)
        return replace(Setup.of(settings, data, request, self.estimator), calibration=self.calibration)
