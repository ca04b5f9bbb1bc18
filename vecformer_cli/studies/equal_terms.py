"""The models of a comparison on equal terms: checked, sized and timed before any of them trains."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from vecformer_cli import registry
from vecformer_cli.core import Level, Stage, VecformerError
from vecformer_cli.datasets.base import find_loader
from vecformer_cli.datasets.encoding import EncodingOptions
from vecformer_cli.estimators.architecture import preset_of
from vecformer_cli.estimators.memory import batching_of
from vecformer_cli.estimators.sizing import require_free_size
from vecformer_cli.models.presets import BATCHED_DEFAULTS, shared_defaults
from vecformer_cli.runs.results import Entry
from vecformer_cli.runs.scoring import scores_of
from vecformer_cli.runs.setup import (
    Setup,
    encode,
    for_dataset,
    load_dataset,
    require_validation,
    resolve,
    run_settings,
)
from vecformer_cli.settings.layers import Layer
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import Settings

log = logging.getLogger(__name__)

DEFAULT_MODELS: dict[Level, tuple[str, ...]] = {
    "node": ("mlp", "gcn", "gat", "sage", "graphtrans-gcn", "vecformer"),
    "graph": ("transformer", "gcn", "gcn-virtual", "graphtrans-gcn", "graphtrans-gin", "vecformer"),
}
Key = tuple[str, int | None]  # a model and its budget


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


class EqualTerms:
    def __init__(
        self,
        request: Request,
        models: Sequence[str],
        budgets: Sequence[int | None],
        data_dir: Path | None,
        earlier_defaults: Mapping[str, dict[str, Any]],
    ) -> None:
        """No `models` means the usual ones for the dataset's kind of task. The last is by model."""
        self._earlier_defaults = earlier_defaults
        self._request, common = request, run_settings(request.layers)
        for key in filter(common.is_given, ("model", "encoder", "readout")):
            raise VecformerError(f"A comparison takes no '{key}' setting. Name its models with --models.")
        if common.is_given("objective") and any("+" in name for name in models):
            raise VecformerError(
                "--objective would hold for all models, and some name their own. Leave it out."
            )
        loader, self.seed = find_loader(common.run.dataset), common.run.seed
        self.models = list(models or loader.models or DEFAULT_MODELS[loader.level])
        self.entries = [Entry(model, budget) for budget in budgets for model in self.models]
        # What must be equal is settled here, without any model's preset, and then outranks them all.
        common = common.with_defaults(*shared_defaults(loader)).with_section("finetune", Stage)
        self._equal: dict[str, Any] = common["finetune"].model_dump(include={"epochs", "patience", "monitor"})
        features = common.with_section("features", EncodingOptions)["features"]
        self._equal |= features.model_dump(
            exclude={"structure", "unstable"}
        )  # which a model or a version decides
        self._equal |= {"dataset": common.run.dataset, "split": common.run.split}
        self.settled: dict[str, Any] = {}  # what the machine decided, which a resumed comparison must keep
        self._resolve_all()
        networks = (
            each.run.model for each in self.settings.values() if each.run.model in registry.models.names()
        )
        if not all(common.run.dataset in preset_of(name).by_dataset for name in networks):
            self._resolve_all(tuned=False)
        self.dataset = dataset = load_dataset(self.first, data_dir)
        if dataset.folds and not common.run.split:
            self._resolve_all(split=f"{dataset.folds}-fold")
        keys = {key for each in self.settings.values() for key in for_dataset(each, dataset).keys}
        common.require_all_used("this comparison", keys)
        require_validation(self.first)
        # A fault here is no model's.
        by_options = {each["features"]: each for each in self.settings.values()}
        self._data = {options: encode(each, dataset) for options, each in by_options.items()}
        encodings = {key: self._data[each["features"]].encoding for key, each in self.settings.items()}
        self.reads_structure = {key: len(each.role_moments) > 0 for key, each in encodings.items()}
        self.seconds = self._size_and_time()

    def layers(self, entry: Entry, seed: int) -> tuple[Layer, ...]:
        own = {"model": entry.name, "params": entry.budget, "seed": seed}
        earlier = Layer(self._earlier_defaults.get(entry.name, {}), "default")
        return earlier, *(Layer(layer.values) for layer in self._request.layers), Layer.of(self._equal | own)

    def standing(self) -> list[Entry]:
        if not (entries := [entry for entry in self.entries if not entry.error]):
            causes = " ".join(dict.fromkeys(str(entry.error) for entry in self.entries))
            raise VecformerError(f"No model could be compared. {causes}")
        return entries

    @property
    def first(self) -> Settings:
        """They all have the same data."""
        return self.settings[self.standing()[0].key]

    def _resolve_all(self, **equal: Any) -> None:
        """A mistake in the request stops everything; a broken plugin stops only its model."""
        self._equal |= equal
        self.settings: dict[Key, Settings] = {}
        for entry in self.standing():
            try:
                self.settings[entry.key] = require_free_size(resolve(self.layers(entry, self.seed)))
            except registry.BrokenPluginError:
                with surviving(entry):
                    raise

    def _size_and_time(self) -> dict[Key, tuple[float, float]]:
        """Size each model to its budget. Returns the least and the most seconds of one run of each."""
        seconds = {}
        for entry in self.standing():
            data = self._data[self.settings[entry.key]["features"]]
            with surviving(entry):
                setup = Setup.of(
                    for_dataset(self.settings[entry.key], self.dataset),
                    data,
                    replace(self._request, processes=1),
                )
                self.settings[entry.key], estimator = setup.settings, setup.estimator
                entry.params, (entry.input_params, entry.shape) = estimator.params, estimator.size()
                seconds[entry.key] = estimator.estimate_seconds(data.subsets["train"], data.subsets["valid"])
                if max(
                    seconds[entry.key]
                ):  # scoring loads libraries, which would count as the first run's memory
                    scores_of(setup.predictions("valid"), self.dataset)
        chosen = {batching_of(self.settings[entry.key]) for entry in self.standing()} - {None}
        if "batching" not in self._equal and chosen:  # what one model needs, all get
            self.settled = {"batching": "sampled" if len(chosen) > 1 else chosen.pop()}
            self._equal |= self.settled
            if self.settled["batching"] != "whole":
                given = {
                    key.removeprefix("finetune.") for layer in self._request.layers for key in layer.values
                }
                self._resolve_all(**{key: BATCHED_DEFAULTS[key] for key in {"epochs", "patience"} - given})
                return self._size_and_time()
        del self._data  # each run encodes its own
        return seconds
