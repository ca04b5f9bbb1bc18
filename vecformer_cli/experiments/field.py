"""The models of a comparison on equal terms: checked, sized and timed before any of them trains."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from vecformer_cli import registry
from vecformer_cli.core import Level, Stage, VecformerError
from vecformer_cli.datasets.base import find_loader
from vecformer_cli.datasets.encoding import EncodingOptions
from vecformer_cli.datasets.splits import choose_split
from vecformer_cli.experiments.assembly import assemble
from vecformer_cli.experiments.cost import estimate_seconds
from vecformer_cli.experiments.plan import Plan, shared_defaults
from vecformer_cli.experiments.run_options import RunOptions
from vecformer_cli.experiments.settings import Layer, Settings
from vecformer_cli.experiments.sizing import count_input_parameters, describe_shape, require_free_size
from vecformer_cli.models.base import count_parameters
from vecformer_cli.models.presets import BATCHED_DEFAULTS
from vecformer_cli.training.metrics import load_metric
from vecformer_cli.training.result import Entry

log = logging.getLogger(__name__)

DEFAULT_MODELS: dict[Level, tuple[str, ...]] = {
    "node": ("mlp", "gcn", "gat", "sage", "graphtrans-gcn", "vecformer"),
    "graph": ("transformer", "gcn", "gcn-virtual", "graphtrans-gcn", "graphtrans-gin", "vecformer"),
}


@contextmanager
def surviving(entry: Entry) -> Iterator[None]:
    """One model's failure is recorded, and the others go on."""
    try:
        yield
    except OSError:  # a full disk is no model's fault
        raise
    except Exception as error:  # a plugin's model can fail in any way
        entry.error = str(error) if isinstance(error, VecformerError) else f"{type(error).__name__}: {error}"
        log.warning("%s is left out. %s", entry.name, entry.error)


class Field:
    def __init__(self, layers: list[Layer], models: Sequence[str], budgets: Sequence[int | None]) -> None:
        """No `models` means the usual ones for the dataset's kind of task."""
        settings = Settings(layers)
        for key in ("model", "encoder", "readout"):
            if settings.is_set_by_user(key):
                raise VecformerError(f"A comparison takes no '{key}' setting. Name its models with --models.")
        if settings.is_set_by_user("objective") and any("+" in name for name in models):
            raise VecformerError(
                "--objective would hold for all models, and some name their own. Leave it out."
            )
        self.run = settings.resolve("run", RunOptions)
        loader = find_loader(self.run.dataset)
        self.level = loader.level
        self.models = list(models or loader.models or DEFAULT_MODELS[self.level])
        self.entries = [Entry(model, budget) for budget in budgets for model in self.models]

        # What must be equal is settled here, without any model's preset, and then outranks them all.
        settings.add_defaults(*shared_defaults(loader))
        stage, encoding = settings.resolve("finetune", Stage), settings.resolve("features", EncodingOptions)
        self._equal = stage.model_dump(include={"epochs", "patience", "monitor"}) | dict(encoding)
        self._equal |= {"dataset": self.run.dataset, "split": self.run.split}
        self._given, self._layers = layers, [Layer(layer.values, "ignore") for layer in layers]

        self.settled: dict[str, Any] = {}  # what the machine decided, which a resumed comparison must keep
        self.plans: dict[tuple[str, int | None], Plan] = {}
        self._plan_all()
        if not all(plan.has_tuned_preset for plan in self.plans.values()):
            self._equal["tuned"] = False
            self._plan_all()

    def layers(self, entry: Entry, seed: int) -> list[Layer]:
        own = {"model": entry.name, "params": entry.budget, "seed": seed}
        return [*self._layers, Layer.of(self._equal | own, "ignore")]

    @property
    def data_name(self) -> str:
        return next(iter(self.plans.values())).data_name

    def files(self) -> dict[str, Any]:
        return next(iter(self.plans.values())).files

    def standing(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.error]

    def plan(self, entry: Entry) -> Plan:
        return self.plans[entry.name, entry.budget]

    def _plan_all(self) -> None:
        """A mistake in the request stops everything; a broken plugin stops only its model."""
        for entry in self.standing():
            try:
                plan = Plan.for_training(self.layers(entry, self.run.seed), "finetune")
            except registry.BrokenPluginError:
                with surviving(entry):
                    raise
            else:
                require_free_size(plan)
                self.plans[entry.name, entry.budget] = plan
        self.require_any()

    def require_any(self) -> None:
        if not self.standing():
            causes = " ".join(dict.fromkeys(str(entry.error) for entry in self.entries))
            raise VecformerError(f"No model could be compared. {causes}")

    def load(self, data_dir: Path | None) -> None:
        """Load the data, and check that each setting is some model's."""
        self.dataset = dataset = self.plan(self.standing()[0]).load_dataset(data_dir)
        if dataset.folds and not self.run.split:
            self._equal["split"] = f"{dataset.folds}-fold"
            self.run = self.run.model_copy(update={"split": self._equal["split"]})
            self._plan_all()
        choose_split(dataset, self.run.split, self.run.seed)  # a fault here is no model's
        self.metric = dataset.metric_names[0]
        self.higher_is_better = load_metric(self.metric, dataset).higher_is_better
        everyone = Settings(self._given)
        for plan in self.plans.values():
            plan.adopt(dataset)
            everyone.known_keys |= plan.settings.known_keys
        everyone.check_all_used("this comparison")

    def size_and_time(self, device: torch.device) -> dict[tuple[str, int | None], tuple[float, float]]:
        """Size each model to its budget. Returns the least and the most seconds of one run of each."""
        seconds = {}
        for entry in self.standing():
            with surviving(entry):
                job = assemble(self.plan(entry), self.dataset, device)
                entry.params, entry.shape = count_parameters(job.model), describe_shape(job.plan)
                entry.input_params = count_input_parameters(job.plan, job.encoding.features, job.task)
                seconds[entry.name, entry.budget] = estimate_seconds(job)
        self.require_any()
        chosen = {self.plan(entry).batching for entry in self.standing()}
        if "batching" not in self._equal and chosen != {None}:
            # What one model needs, all get.
            self._equal["batching"] = batching = "sampled" if len(chosen) > 1 else chosen.pop()
            self.settled = {"batching": batching}
            if batching != "whole":
                given = {key.removeprefix("finetune.") for layer in self._given for key in layer.values}
                self._equal |= {key: BATCHED_DEFAULTS[key] for key in {"epochs", "patience"} - given}
                self._plan_all()
                return self.size_and_time(device)
        return seconds
