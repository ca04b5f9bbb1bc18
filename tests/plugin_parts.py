"""Parts of every kind that use only the documented interfaces. conftest.py registers them."""

from dataclasses import replace
from typing import ClassVar

import torch
import typer
from torch import nn
from torch_geometric.data import Data

from vecformer_cli.plugin import (
    MAIN,
    Dataset,
    Estimator,
    Loader,
    Metric,
    Model,
    Objective,
    Opener,
    Options,
    Output,
    Preset,
    Stage,
    Task,
    WholeGraph,
    random_split,
    supervised_loss,
)


class FirstColumns(Model):
    """A fixed rule, with nothing to train."""

    stages: ClassVar = {}

    def __init__(self, features, task, options):
        super().__init__()
        self.outputs = len(task.outputs)

    def prepare(self, graph):
        assert graph.y is None
        return {"scores": graph.x[:, : self.outputs]}

    def forward(self, batch, rows=None):
        return Output(batch.extras["scores"][rows], batch.x[rows])


class WarmedUp(Model):
    stages: ClassVar = {"warm-up": Stage(epochs=2), "finetune": Stage(epochs=2)}

    def __init__(self, features, task, options):
        super().__init__()
        self.linear = nn.Linear(features.node, len(task.outputs))

    def forward(self, batch, rows=None):
        return Output(self.linear(batch.x[rows]), batch.x[rows])


class WidthOptions(Options):
    hidden: int = 4


class LateFailure(Model):
    """It trains well enough for a time estimate, and then breaks."""

    options_class = WidthOptions

    def __init__(self, features, task, options):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(features.node, options.hidden), nn.Linear(options.hidden, len(task.outputs))
        )

    def forward(self, batch, rows=None):
        return Output(self.net(batch.x[rows]) * (1 / self.training), batch.x[rows])


GREEDY = Preset("mlp", "linear", settings={"finetune": {"epochs": 5000, "patience": 0}, "scale": "none"})


class CentroidOptions(Options):
    shrink: float = 0.01
    ranges: ClassVar = {"shrink": (0.001, 100.0)}


class Centroids(Estimator):
    """No network: the class whose mean is nearest."""

    options_class, kinds = CentroidOptions, ("multiclass", "binary")

    def fit(self, train, valid, context):
        assert (train.graph.y >= 0).sum() == len(train.rows) + len(valid.rows)
        members = nn.functional.one_hot(train.graph.y[train.rows]).float().T
        self.state["means"] = (
            members @ train.graph.x[train.rows] / (members.sum(1, True) + self.options.shrink)
        )

    def predict(self, subset):
        return -torch.cdist(subset.graph.x[subset.rows], self.state["means"])


class WithProbe(Objective):
    """A second network with its own optimiser."""

    def __init__(self, model, features, task, options):
        super().__init__(model, features, task, options)
        self.probe = nn.Linear(len(task.outputs), 1)

    def parameter_groups(self):
        return {MAIN: list(self.model.parameters()), "probe": list(self.probe.parameters())}

    def forward(self, batch):
        logits = self.model(batch, batch.rows).logits
        yield "probe", (self.probe(logits.detach()) - 1).square().mean()
        yield MAIN, supervised_loss(self.task, logits, batch.y) + 0.01 * self.probe(logits).square().mean()


class RowOptions(Options):
    batch_size: int = 32


class RowBatches(WholeGraph):
    options_class = RowOptions

    def batches(self, subset, *, training):
        (whole,) = super().batches(subset, training=training)
        order = torch.randperm(len(whole.rows)) if training else torch.arange(len(whole.rows))
        for some in order.split(self.options.batch_size):
            yield replace(whole, rows=whole.rows[some], y=whole.y[some], group=whole.group[some])


class ColumnOptions(Options):
    kind: str = "regression"


class Columns(Loader):
    """Generated: two label columns with gaps, which two features determine."""

    options_class = ColumnOptions

    def load(self, seed):
        x = torch.randn(200, 4, generator=torch.Generator().manual_seed(seed))
        y = x[:, :2].clone() if self.options.kind == "regression" else (x[:, :2] > 0).float()
        y[::7, 0] = y[::11] = torch.nan
        graph = Data(x=x, edge_index=torch.zeros(2, 0, dtype=torch.long), y=y, group=torch.arange(200) % 5)
        metrics = ("rmse" if self.options.kind == "regression" else "roc_auc", "groups")
        task = Task(self.options.kind, ("a", "b"))
        return Dataset(task, graph, {"random": random_split(y, seed)}, metrics=metrics, batch_source="rows")


class ColumnsFile(Columns, Opener):
    @staticmethod
    def claims(path):
        return path.suffix == ".columns"


GROUPS = Metric(lambda predictions: len(predictions.group.unique()))

greetings = typer.Typer(help="Greets.")


@greetings.command()
def hello(name: str):
    print(f"Hello, {name}")
