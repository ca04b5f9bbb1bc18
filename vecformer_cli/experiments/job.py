"""A model and its encoded data on one machine: what training and scoring both start from."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from vecformer_cli.core import Predictions
from vecformer_cli.datasets.base import Dataset, Split, Subset, is_labelled
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.identity import Identity, identify
from vecformer_cli.datasets.shifts import SHIFTED, number_environments
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.training.batches import WholeGraph
from vecformer_cli.training.calibration import UNCALIBRATED
from vecformer_cli.training.inference import predict
from vecformer_cli.training.machine import Machine
from vecformer_cli.training.metrics import Metric, load_metric


class Job:
    def __init__(
        self,
        plan: Plan,
        dataset: Dataset,
        split: Split,
        encoding: FeatureEncoding,
        machine: Machine,
        whole: Graph | None = None,
        training_rows: Tensor | None = None,
    ) -> None:
        """`whole` is the dataset's graph, if encoded already. The last is as for `with_known_labels`."""
        self.plan, self.split, self.encoding = plan, split, encoding
        self.dataset, self.task = dataset, dataset.task
        self.whole = encoding.apply(dataset.graph, dataset) if whole is None else whole
        subsets = dataset.subsets(split)
        rows = torch.arange(len(dataset.graph.y)) if training_rows is None else training_rows
        encoded = {
            key: encoding.with_known_labels(
                self.whole if graph is dataset.graph else encoding.apply(graph, dataset), rows
            )
            for key, graph in {id(subset.graph): subset.graph for subset in subsets.values()}.items()
        }
        self.subsets = {name: Subset(encoded[id(graph)], rows) for name, (graph, rows) in subsets.items()}
        self.environments = number_environments(*self.subsets["train"], is_shifted=SHIFTED in split)
        self.calibration = UNCALIBRATED  # until training has ended
        self.model = plan.build_model(encoding.features, self.task).to(machine.device)
        self.source = plan.build_batch_source(self.model, machine)
        self.machine = replace(machine, in_batches=not isinstance(self.source, WholeGraph))
        self.training_machine = self.machine.for_training(self.task, len(self.subsets["train"].graph.x))

    @cached_property
    def identity(self) -> Identity:
        """What the run keeps, to know its rows again."""
        is_seen = torch.ones(len(self.whole.y), dtype=torch.bool)
        return identify(self.whole, self.dataset)._replace(
            is_labelled=is_labelled(self.whole.y), is_seen=self.dataset.periods.get("train", is_seen)
        )

    def metric(self, name: str) -> Metric:
        return load_metric(name, self.dataset)

    def predict(self, subset: str | Subset, machine: Machine | None = None) -> Predictions:
        """A named subset, or rows of a graph that is encoded as theirs are."""
        chosen = self.subsets[subset] if isinstance(subset, str) else subset
        raw = predict(self.source, chosen, self.task, machine or self.machine)
        logits, y = map(self.encoding.in_label_units, (self.calibration.apply(raw.logits), raw.y))
        return raw._replace(logits=logits, y=y)
