"""The estimator that takes a model through its stages, by way of the one loop."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from vecformer_cli import registry
from vecformer_cli.core import Batch, Stage, Task, VecformerError, Widths
from vecformer_cli.datasets.adjacency import adjacency_of
from vecformer_cli.datasets.base import Subset
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.smoothing import reduced, smoothed
from vecformer_cli.datasets.summaries import own_features, without_positions
from vecformer_cli.estimators import architecture, checkpoints, outputs, self_training, sizing
from vecformer_cli.estimators.base import Context, Estimator, Size
from vecformer_cli.estimators.checkpoints import CHECKPOINT, WEIGHTS
from vecformer_cli.estimators.memory import batching_of, settle_batching
from vecformer_cli.models.base import Model, count_parameters
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import Settings
from vecformer_cli.training.batches import BatchSource, WholeGraph
from vecformer_cli.training.cuda_graph import Replayed, can_replay
from vecformer_cli.training.folders import MANIFEST, damaged
from vecformer_cli.training.loop import Monitor, NotFiniteError, Record, StageTrainer, is_trainable, reseed
from vecformer_cli.training.machine import Machine, running_on
from vecformer_cli.training.masking import masked, perhaps_without_positions
from vecformer_cli.training.metrics import load_metric, monitored
from vecformer_cli.training.objectives.needs import require_fit
from vecformer_cli.training.storage import read_saved, write_tensors

log = logging.getLogger(__name__)

PROBE_STEPS = 3  # for an estimate of the time; the first pays for sorting and compiling


class Network(Estimator):
    files, in_batches = (), True
    declare = staticmethod(architecture.declare)

    @classmethod
    def suit(cls, settings: Settings, data: EncodedData, request: Request) -> Settings:
        settings = architecture.suited_to(settings, data)
        if not settings.is_stored:
            settings = sizing.size_to_budget(settings, data.encoding.features, data.task)
        return settle_batching(settings, data, request)

    @classmethod
    def create(cls, settings: Settings, features: Widths, task: Task) -> Self:
        return cls(features, task, settings)

    def __init__(self, features: Widths, task: Task, settings: Settings) -> None:
        super().__init__(features, task, settings)
        self.model, self._device = architecture.build_model(settings, features, task), torch.device("cpu")
        self._weights: dict[str, dict[str, Tensor]] = {}  # of the finished stages

    def attach(self, settings: Settings, data: EncodedData, request: Request) -> None:
        self.options, self._data, self._batching = settings, data, batching_of(settings)
        name = data.dataset.batch_source if self._batching in (None, "whole") else str(self._batching)
        kind = registry.batch_sources.load(name, BatchSource)
        if request.device != self._device:  # which takes a millisecond even if nothing moves
            self.model, self._device = self.model.to(request.device), request.device
        self.source = kind(self.model, request.device, settings["batches"])
        self.machine = Machine(request.device, settings.run.precision, not issubclass(kind, WholeGraph))
        self.training_machine = self.machine.for_training(self.task, len(data.subsets["train"].graph.x))
        if not settings.trains:
            return
        if "smoothed" not in (graph := data.subsets["train"].graph) and architecture.rebuilds_smoothed(
            settings
        ):
            graph.smoothed = torch.from_numpy(smoothed(reduced(own_features(graph)), adjacency_of(graph)))
        with running_on(self.machine):
            for subset in data.subsets.values():
                self.source.prepared(subset.graph)  # where a model refuses a graph
            for stage in architecture.all_stages(settings):
                self.trainer(stage, data.subsets["valid"])  # so that a fault in a late stage shows now
        if data.encoding.label_columns and self.model.hops == 0:
            log.warning("%s precomputes its features, so label_input cannot reach it.", settings.run.model)

    def __str__(self) -> str:
        return f"{self.params:,} parameters, {self.source}, {self.training_machine}"

    def fit(self, train: Subset, valid: Subset, context: Context) -> None:
        for name in list(architecture.stages_of(self.options))[len(self._weights) :]:
            rows = self._rows_of(name, train)  # from the earlier stages' weights, so before any checkpoint's
            epochs = self.epochs(trainer := self.trainer(name, valid), rows)
            if context.folder:
                checkpoints.restore(trainer, context.folder)
                epochs = checkpoints.with_checkpoints(epochs, trainer, context.folder)
            self.histories[name] = trainer.history
            with running_on(self.machine), context.with_team(trainer):  # each stage hands its memory back
                for record in epochs:
                    context.on_epoch(record, trainer.stage)
            self._weights[name] = {key: each.cpu().clone() for key, each in self.model.state_dict().items()}
            if context.folder:
                self.save(context.folder)

    def _rows_of(self, name: str, train: Subset) -> Subset:
        stage, data = self.options[name], self._data
        is_plain = stage.objective.lower() in ("supervised", "erm") and not data.encoding.label_columns
        if not (
            stage.self_training
            and is_plain
            and self._batching
            and self_training.has_few_labels(train, self.task)
        ):
            return train
        log.info("The labels are few, so they are first spread to the other nodes, which then train too.")
        reseed(self.options.run.seed, name, "self-training")
        return self_training.taught(train, self.task, self._assignments(train.graph))

    def _assignments(self, graph: Graph) -> dict[str, Tensor]:
        """Of every node, by codebook."""
        if not outputs.has_codebooks(self.model):
            return {}
        with running_on(self.machine):
            found = self._read(Subset(graph, torch.arange(len(graph.x))), self.machine, outputs.assignments)
            books = [torch.cat([part.cpu() for part in book]) for book in zip(*found, strict=True)]
        options, named = self.options["readout"], zip(("feature", "structure"), books, strict=True)
        return {name: book for name, book in named if options.codebooks == 2 or name == options.only_codebook}

    def trainer(self, name: str, valid: Subset) -> StageTrainer:
        stage, environments = self.options[name], self._data.environments
        reseed(self.options.run.seed, name)
        kind, section = architecture.objective_of(stage), stage.objective.lower()
        require_fit(kind, section, self.task, self._batching, environments)
        more = [environments] * kind.needs_environments
        objective = kind(self.model, self.features, self.task, self.options[section], *more)
        objective.to(self.machine.device)
        return StageTrainer(name, stage, objective, self.training_machine, self._monitor(stage, valid))

    def _monitor(self, stage: Stage, valid: Subset) -> Monitor | None:
        if not (name := monitored(stage, self._data.dataset)):
            return None
        metric, machine, read = load_metric(name, self._data.dataset), self.training_machine, outputs.logits
        if can_replay(self.model, machine):
            replayed = Replayed(lambda batch: {"": outputs.logits(self.model, batch)}, machine.device)
            read = lambda model, batch: replayed(batch)[""]  # noqa: E731

        def score(rows: Subset) -> float:
            value = metric.score(self._data.predictions("valid", self._logits(rows, machine, read)))
            if value is None:
                raise VecformerError(
                    f"{name} is undefined on the validation rows. Change --split or --set monitor=."
                )
            return value

        columns = self._data.encoding.position_columns
        unplaced = cache(lambda: Subset(without_positions(valid.graph, columns), valid.rows))
        is_dropped = columns and self.options["features"].position_dropout
        return Monitor(
            name,
            lambda: score(valid),
            metric.higher_is_better,
            (lambda: score(unplaced())) if is_dropped else None,
        )

    def epochs(self, trainer: StageTrainer, train: Subset) -> Iterator[Record]:
        uses_labels, encoding, options = (
            trainer.objective.uses_labels,
            self._data.encoding,
            self.options["features"],
        )

        def batches() -> Iterator[Batch]:
            for batch in (
                self.source.batches(train, training=True)
                if uses_labels
                else self.source.unlabelled_batches(train)
            ):
                if uses_labels:
                    batch = perhaps_without_positions(
                        batch, encoding.position_columns, options.position_dropout
                    )
                shown = options.label_input if uses_labels else None
                yield masked(batch, encoding.label_columns, shown, trainer.stage.edge_dropout)

        return trainer.epochs(batches, self.options.run.seed)

    @torch.no_grad()
    def _read[T](self, subset: Subset, machine: Machine, read: Callable[[Model, Batch], T]) -> Iterator[T]:
        """What `read` makes of each batch."""
        self.model.eval()
        for batch in self.source.batches(subset, training=False):
            with machine.forward_pass():
                found = read(self.model, batch)
            yield found

    def _logits(
        self, subset: Subset, machine: Machine, read: Callable[[Model, Batch], Tensor] = outputs.logits
    ) -> Tensor:
        logits = torch.cat([each.cpu() for each in self._read(subset, machine, read)])
        if not logits.isfinite().all():
            raise NotFiniteError("The predictions are NaN or infinite. Check the data for extreme values.")
        return logits

    def predict(self, subset: Subset) -> Tensor:
        with running_on(self.machine):
            return self._logits(subset, self.machine)

    def embed(self, subset: Subset, *, codes: bool) -> Tensor:
        vectors = outputs.encoded if self.options.verb == "pretrain" else outputs.hidden
        with running_on(self.machine), self.machine.forward_pass():
            found = self._read(subset, self.machine, outputs.codes if codes else vectors)
            return torch.cat([each.cpu() for each in found])

    def save(self, folder: Path) -> None:
        for stage, weights in self._weights.items():
            if not (path := folder / WEIGHTS.format(stage)).exists():
                write_tensors(path, weights, self.histories[stage])
                (folder / CHECKPOINT).unlink(missing_ok=True)

    def load(self, folder: Path) -> None:
        stages = architecture.stages_of(self.options)
        ended = [name for name in stages if (folder / WEIGHTS.format(name)).exists()]
        if misfits := self.take_stages(folder, ended):
            raise damaged(folder, MANIFEST, f"its settings do not fit the saved weight {misfits[0]}")

    def take_stages(self, folder: Path, stages: Iterable[str]) -> list[str]:
        """Load what these stages of a run learned. If any of it does not fit, name that instead."""
        for stage in stages:
            (weights, history), own = read_saved(folder, WEIGHTS.format(stage)), self.model.state_dict()
            names = own.keys() | weights.keys()
            if self.options[stage] is not architecture.last_stage(self.options):
                # What it left untouched may have another shape by now.
                buffers = own.keys() - dict(self.model.named_parameters()).keys()
                names = {name for name in names if name in buffers or is_trainable(name, self.options[stage])}
            shared = own.keys() & weights.keys()
            if misfits := names - {name for name in shared if own[name].shape == weights[name].shape}:
                return sorted(misfits)
            self.model.enter(stage)
            self.model.load_state_dict({name: weights[name] for name in names}, strict=False)
            self._weights[stage], self.histories[stage] = weights, history
        return []

    @property
    def params(self) -> int:
        return count_parameters(self.model)

    def size(self) -> Size:
        of_inputs = sizing.count_input_parameters(self.options, self.features, self.task)
        return Size(of_inputs, sizing.describe_shape(self.options))

    def estimate_seconds(self, train: Subset, valid: Subset) -> tuple[float, float]:
        least = most = 0.0
        with running_on(self.machine):
            batch = next(iter(self.source.batches(train, training=True)))
            assert batch.y is not None
            steps_per_epoch = train.graph.y[train.rows].numel() / batch.y.numel()
            start = time.perf_counter()
            self._logits(valid, self.training_machine)
            validation = time.perf_counter() - start
            for name, stage in architecture.all_stages(self.options).items():
                trainer = self.trainer(name, valid)
                is_validated, trainer.monitor = trainer.monitor is not None, None
                steps = islice(trainer.epochs(lambda: [batch], self.options.run.seed), PROBE_STEPS)
                step = min((record["seconds"] for record in steps), default=0)
                epoch = step * steps_per_epoch + validation * is_validated
                least += epoch * min(stage.epochs, (is_validated and stage.patience) or stage.epochs)
                most += epoch * stage.epochs
        return least, most

    def smoothing(self, subset: Subset) -> list[float]:
        if not len(subset.rows) or self.source.keeps_graph_on_cpu:  # its batches lack most nodes' layers
            return []
        with running_on(self.machine):
            layers = zip(*self._read(subset, self.machine, outputs.distances_by_layer), strict=True)
        return [float(layer.mean()) for layer in map(torch.cat, layers) if len(layer)]

    def attention_weights(self, subset: Subset) -> Tensor | None:
        if not (self.model.attends and self._batching):
            return None
        with running_on(self.machine):
            return next(self._read(subset, self.machine, outputs.attention_weights)).cpu()
