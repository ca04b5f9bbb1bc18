"""A dataset as an estimator gets it: split, encoded, and without the labels that it is tested on."""

from functools import cached_property

import torch
from torch import Tensor

from vecformer_cli.core import Predictions
from vecformer_cli.datasets.base import Dataset, Split, Subset, is_labelled
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.identity import Identity, identify
from vecformer_cli.datasets.shifts import SHIFTED, number_environments


class EncodedData:
    def __init__(
        self,
        dataset: Dataset,
        split: Split,
        encoding: FeatureEncoding,
        whole: Graph | None = None,
        training_rows: Tensor | None = None,
    ) -> None:
        """`whole` is the dataset's graph, if encoded already. The last is as for `completed`."""
        self.dataset, self.task, self.split, self.encoding = dataset, dataset.task, split, encoding
        self.whole = encoding.apply(dataset.graph, dataset) if whole is None else whole
        earlier = torch.arange(len(dataset.graph.y)) if training_rows is None else training_rows
        self.subsets: dict[str, Subset] = {}
        self._labels: dict[str, Tensor] = {}
        encoded: dict[int, tuple[Graph, Graph]] = {}  # with all its labels, and with those that may be seen
        for name, (graph, rows) in (subsets := dataset.subsets(split)).items():
            if id(graph) not in encoded:
                full = self.whole if graph is dataset.graph else encoding.apply(graph, dataset)
                shown = encoding.completed(full, earlier)
                shown.y = torch.full_like(full.y, torch.nan if full.y.is_floating_point() else -1)
                encoded[id(graph)] = full, shown
            full, shown = encoded[id(graph)]
            self.subsets[name], self._labels[name] = Subset(shown, rows), full.y[rows]
            if name in ("train", "valid"):
                shown.y[rows] = self._labels[name]
        del subsets  # it kept the graphs alive, and so their ids apart
        self.environments = number_environments(*self.subsets["train"], is_shifted=SHIFTED in split)

    @cached_property
    def identity(self) -> Identity:
        """What a run keeps, to know its rows again."""
        is_seen = self.dataset.periods.get("train", torch.ones(len(self.whole.y), dtype=torch.bool))
        identity = identify(self.whole, self.dataset)
        return identity._replace(is_labelled=is_labelled(self.whole.y), is_seen=is_seen)

    def labels(self, name: str) -> Tensor:
        return self._labels[name]

    def predictions(self, name: str, logits: Tensor) -> Predictions:
        """A subset's logits beside its labels. A row that has many predictions is a group of them."""
        (graph, rows), y = self.subsets[name], self._labels[name]
        group = graph.group[rows] if "group" in graph else None
        if len(logits) != len(rows):
            y = y.reshape(len(logits), *[-1] * (not self.task.has_classes))
            group = rows.repeat_interleave(len(logits) // len(rows))
        logits, y = map(self.encoding.in_label_units, (logits, y))
        return Predictions(self.task, logits, y, group)
