"""The one way through: request → settings → dataset → encoded data → estimator."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from vecformer_cli import registry
from vecformer_cli.core import Predictions, Task, VecformerError
from vecformer_cli.datasets.base import Dataset, Purpose, Split, find_loader, is_labelled
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.datasets.encoding import EncodingOptions, FeatureEncoding
from vecformer_cli.datasets.labels import with_positive
from vecformer_cli.datasets.leaks import warn_of_leaks
from vecformer_cli.datasets.splits import ALL, choose_split, unlabelled_split
from vecformer_cli.estimators import architecture
from vecformer_cli.estimators.base import Estimator
from vecformer_cli.estimators.network import Network
from vecformer_cli.models.presets import few_label_defaults, shared_defaults
from vecformer_cli.settings.layers import Layer
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import Settings, Verb
from vecformer_cli.settings.run import RunOptions, is_path
from vecformer_cli.training.batches import BatchSource
from vecformer_cli.training.calibration import UNCALIBRATED, Calibration, CalibrationOptions

log = logging.getLogger(__name__)

FEW_LABELS = 22  # a class, on average: up to here a table spares none for validation


def estimator_class(settings: Settings) -> type[Estimator]:
    name = settings.run.model
    return registry.estimators.load(name, Estimator) if name in registry.estimators.names() else Network


def run_settings(layers: Iterable[Layer], verb: Verb = "finetune", *, trains: bool = True) -> Settings:
    """Only those that name the data and the model."""
    settings = Settings(tuple(layers), verb, trains).with_section("run", RunOptions)
    if not settings.is_given("dataset"):
        log.info("No --dataset given: using the bundled example, %s.", settings.run.dataset)
    return settings


def resolve(layers: Iterable[Layer], verb: Verb = "finetune", *, trains: bool = True) -> Settings:
    """Checks names and values, and builds nothing."""
    settings = run_settings(layers, verb, trains=trains)
    loader = find_loader(settings.run.dataset)
    settings = estimator_class(settings).declare(settings, loader.level, *shared_defaults(loader))
    settings = settings.with_section("dataset", loader.options_class)
    return settings.with_section("features", EncodingOptions).with_section("predictions", CalibrationOptions)


def load_dataset(
    settings: Settings, data_dir: Path | None, task: Task | None = None, *, reads_labels: bool = True
) -> Dataset:
    """`task` is that of the trained run which will read it."""
    run = settings.run
    purpose = Purpose(run.split, task, reads_labels)
    dataset = find_loader(run.dataset)(run.dataset, settings["dataset"], data_dir, purpose).load(
        run.data_seed
    )
    if task and replace(dataset.task, positive=task.positive) == task:
        dataset = replace(dataset, task=task)
    if run.positive is not None and dataset.splits:
        dataset = replace(dataset, task=with_positive(dataset.task, run.positive))
    return dataset


def for_dataset(settings: Settings, dataset: Dataset) -> Settings:
    """With what its loader settled, and the section for its kind of batches. Then all sections are known."""
    settings = settings.with_values({"dataset": dataset.settled})
    if estimator_class(settings).in_batches:
        source = registry.batch_sources.load(dataset.batch_source, BatchSource)
        settings = settings.with_section("batches", source.options_class)
    settings.require_all_used(architecture.name_of(settings))
    return settings


def sparing_no_label(settings: Settings, dataset: Dataset) -> Settings:
    """For a single run: in a table with few labels and more blanks, all of the labels train."""
    run, labelled = settings.run, int(is_labelled(dataset.graph.y).sum())
    is_few = dataset.task.has_classes and labelled <= min(
        FEW_LABELS * len(dataset.task.outputs), len(dataset.graph.y) / 2
    )
    wants_validation = any(layer.values.keys() & {"monitor", "patience"} for layer in settings.given)
    if not (run.split == ALL or (run.dataset == "tables" and is_few and not (run.split or wants_validation))):
        return settings
    unvalidated = {f"{stage}.monitor": "none" for stage in architecture.all_stages(settings)}
    defaults = few_label_defaults(dataset.columns or dataset.graph.x.shape[1]) if is_few else {}
    return settings.with_values(unvalidated | {"run.split": ALL}).with_defaults(defaults)


def require_validation(settings: Settings) -> None:
    if settings.run.split == ALL:
        raise VecformerError(f"--split {ALL} leaves no row to score. Choose another, such as 5-fold.")


def encode(
    settings: Settings, dataset: Dataset, split: Split | None = None, encoding: FeatureEncoding | None = None
) -> EncodedData:
    """For a new run, which may take its split and its encoding from a pretrained one."""
    uses_labels = architecture.uses_labels(settings)
    if not (dataset.splits or uses_labels):
        split = unlabelled_split(dataset)
    split = split or choose_split(dataset, settings.run.split, settings.run.data_seed)
    encoding = encoding or FeatureEncoding.fit(dataset, split, settings["features"])
    data = EncodedData(
        dataset, split, encoding.for_rows(dataset, split, settings["features"], labelled=uses_labels)
    )
    graph = dataset.graph
    if dataset.fitted_features:
        dataset.fitted_features.review(encoding.fitted, split)
    elif uses_labels and is_path(settings.run.dataset) and len(graph.x) == len(graph.y):
        warn_of_leaks(graph.x, dataset.task, graph.y.numpy(), split["train"].numpy(), "the features")
    return data


@dataclass
class Setup:
    """An estimator together with its settings and its data."""

    settings: Settings
    data: EncodedData
    estimator: Estimator
    calibration: Calibration = UNCALIBRATED  # until training has ended

    @classmethod
    def of(
        cls, settings: Settings, data: EncodedData, request: Request, estimator: Estimator | None = None
    ) -> "Setup":
        """With a new estimator, unless one is given."""
        kind = estimator_class(settings)
        settings = kind.suit(settings, data, request)
        estimator = estimator or kind.create(settings, data.encoding.features, data.task)
        estimator.attach(settings, data, request)
        return cls(settings, data, estimator)

    def predictions(self, name: str, logits: Tensor | None = None) -> Predictions:
        """Of a subset. `logits` take the place of the estimator's."""
        if logits is None:
            logits = self.calibration.apply(self.estimator.predict(self.data.subsets[name]))
        return self.data.predictions(name, logits)
