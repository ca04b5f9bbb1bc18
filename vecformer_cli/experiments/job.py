"""A model and its encoded data on one machine: what training and scoring both start from."""

from dataclasses import replace

from vecformer_cli.core import Predictions
from vecformer_cli.datasets.base import Dataset, Split, Subset
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.datasets.shifts import number_environments
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.training.batches import WholeGraph
from vecformer_cli.training.calibration import UNCALIBRATED
from vecformer_cli.training.inference import predict
from vecformer_cli.training.machine import Machine
from vecformer_cli.training.metrics import Metric, load_metric


class Job:
    def __init__(
        self, plan: Plan, dataset: Dataset, split: Split, encoding: FeatureEncoding, machine: Machine
    ) -> None:
        self.plan, self.split, self.encoding = plan, split, encoding
        self.dataset, self.task = dataset, dataset.task
        subsets = dataset.subsets(split)
        graphs = {id(subset.graph): subset.graph for subset in subsets.values()}
        encoded = {key: encoding.apply(graph, dataset) for key, graph in graphs.items()}
        self.subsets = {name: Subset(encoded[id(graph)], rows) for name, (graph, rows) in subsets.items()}
        self.environments = number_environments(self.subsets["train"].graph, split)
        self.row_keys = self.subsets["train"].graph.get("key")
        self.calibration = UNCALIBRATED  # until training has ended
        self.model = plan.build_model(encoding.features, self.task).to(machine.device)
        self.source = plan.build_batch_source(self.model, machine)
        self.machine = replace(machine, in_batches=not isinstance(self.source, WholeGraph))
        self.training_machine = self.machine.for_training(self.task, len(dataset.graph.x))

    def metric(self, name: str) -> Metric:
        return load_metric(name, self.dataset)

    def predict(self, subset: str | Subset, machine: Machine | None = None) -> Predictions:
        """A named subset, or rows of a graph that is encoded as theirs are."""
        chosen = self.subsets[subset] if isinstance(subset, str) else subset
        raw = predict(self.source, chosen, self.task, machine or self.machine)
        logits, y = map(self.encoding.in_label_units, (self.calibration.apply(raw.logits), raw.y))
        return raw._replace(logits=logits, y=y)
