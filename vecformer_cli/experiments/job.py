"""A model and its encoded data on one machine: what training and scoring both start from."""

from dataclasses import replace

from vecformer_cli.core import Predictions
from vecformer_cli.datasets.base import Dataset, Split, Subset
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.training.inference import predict
from vecformer_cli.training.machine import Machine
from vecformer_cli.training.metrics import Metric, load_metric


class Job:
    def __init__(
        self, plan: Plan, dataset: Dataset, split: Split, encoding: FeatureEncoding, machine: Machine
    ) -> None:
        self.plan, self.split, self.encoding, self.machine = plan, split, encoding, machine
        self.dataset, self.task = dataset, dataset.task
        subsets = dataset.subsets(split)
        graphs = {id(subset.graph): subset.graph for subset in subsets.values()}
        encoded = {key: encoding.apply(graph, dataset.feature_names) for key, graph in graphs.items()}
        self.subsets = {name: Subset(encoded[id(graph)], rows) for name, (graph, rows) in subsets.items()}
        self.model = plan.build_model(encoding.features, self.task).to(machine.device)
        self.source = plan.build_batch_source(self.model, machine)

    def metric(self, name: str) -> Metric:
        metric = load_metric(name, self.task)
        return replace(metric, score=self.dataset.scorers.get(name, metric.score))

    def predict(self, subset: str) -> Predictions:
        return predict(self.source, self.subsets[subset], self.task, self.machine)
