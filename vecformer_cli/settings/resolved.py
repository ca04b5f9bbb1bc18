"""Hands each component its own options, out of layers of settings in which the later ones win."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import ValidationError

from vecformer_cli import registry
from vecformer_cli.core import Options, VecformerError, did_you_mean
from vecformer_cli.settings.layers import Layer, by_name
from vecformer_cli.settings.run import FILES, RunOptions, is_path

log = logging.getLogger(__name__)

Verb = Literal["pretrain", "finetune"]
Stored = Mapping[str, Mapping[str, Any]]  # by section, as in run.json


class _Section(NamedTuple):
    kind: type[Options]
    defaults: Options | None
    keys: dict[str, str]  # to the names of its options


@dataclass(frozen=True)
class Settings:
    """What is learned later, as from the data, makes a new object, in which only that has changed."""

    given: tuple[Layer, ...]
    verb: Verb = "finetune"
    trains: bool = True  # or else a trained run is put to use
    sections: Mapping[str, Any] = field(default_factory=dict)  # each component's options
    _declared: Mapping[str, _Section] = field(default_factory=dict)
    _defaults: tuple[Layer, ...] = ()
    _decided: tuple[Layer, ...] = ()

    def __getitem__(self, section: str) -> Any:
        return self.sections[section]

    @property
    def run(self) -> RunOptions:
        return self["run"]

    def is_given(self, name: str) -> bool:
        return name in by_name(layer for layer in self.given if layer.origin != "default")

    @property
    def is_stored(self) -> bool:
        return any(layer.origin == "stored" for layer in self.given)

    def with_section(
        self, name: str, kind: type[Options], defaults: Options | None = None, *, bare_keys: bool = True
    ) -> Self:
        keys = {each: each for each in kind.model_fields if bare_keys}
        section = _Section(kind, defaults, keys | {f"{name}.{each}": each for each in kind.model_fields})
        sections = {**self.sections, name: self.options(name, section)}
        return replace(self, sections=sections, _declared={**self._declared, name: section})

    def with_defaults(self, *defaults: Mapping[str, Any]) -> Self:
        """Beneath all the others. They may speak of parts that the user has swapped out."""
        layers = tuple(map(Layer.of, defaults))
        return self._with(layers, _defaults=layers + self._defaults)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Over all the others."""
        layers = (Layer.of(values),)
        return self._with(layers, _decided=self._decided + layers)

    def _with(self, new: tuple[Layer, ...], **changes: Any) -> Self:
        changed = replace(self, sections=(sections := dict(self.sections)), **changes)
        for name, section in self._declared.items():
            if any(section.keys.keys() & layer.values.keys() for layer in new):
                sections[name] = changed.options(name, section)
        return changed

    def options(self, name: str, section: _Section) -> Options:
        values, spelt = dict(section.defaults or {}), {}
        for layer in (*self._defaults, *self.given, *self._decided):
            for key in filter(layer.values.__contains__, section.keys):
                values[option := section.keys[key]] = layer.values[key]
                flag = key if key == "pretrain.epochs" else option
                spelt[option] = (
                    f"--{flag}".replace(".", "-").replace("_", "-") if layer.origin == "flag" else key
                )
        try:
            return section.kind.model_validate(values)
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                reason = fault["msg"].removeprefix("Value error, ")
                option = str(fault["loc"][0]) if fault["loc"] else ""
                what = f"{spelt.get(option, option)} '{fault['input']}'" if option else f"{name} settings"
                faults.append(f"Invalid {what}: {reason[0].lower()}{reason[1:]}.")
            raise VecformerError(" ".join(faults)) from error

    @property
    def keys(self) -> set[str]:
        return {key for section in self._declared.values() for key in section.keys}

    def require_all_used(self, by: str, keys: set[str] | None = None) -> None:
        """A flag cannot be misspelt, so one that the model lacks earns only a warning."""
        keys, faults = keys or self.keys, []
        for layer in self.given:
            for key in (
                sorted(layer.values.keys() - keys) if layer.origin in ("flag", "setting", "config") else ()
            ):
                if key in registry.datasets.load("tables").options_class.model_fields:
                    raise VecformerError(
                        f"'{key}' is a setting of tables, and does not apply to this data. Leave it out."
                    )
                if layer.origin == "flag":
                    log.warning("Ignoring %s: %s has no such setting on this data.", key, by)
                else:
                    faults.append(f"Unknown setting '{key}'.{did_you_mean(key, keys)}")
        if faults:
            known = ", ".join(sorted(key for key in keys if "." not in key))
            raise VecformerError(f"{' '.join(faults)} The settings of {by}: {known}.")

    @property
    def files(self) -> dict[str, Any]:
        """Those of a graph in tables, by their whole paths."""
        return {name: getattr(self["dataset"], name) for name in FILES if self.run.dataset == "tables"}

    @property
    def data_name(self) -> str:
        """For people: the dataset, or the chief file of a graph in tables."""
        return str(self.files.get("nodes") or self.files.get("edges") or self.run.dataset)

    def dump(self) -> dict[str, dict[str, Any]]:
        return {section: options.model_dump(mode="json") for section, options in self.sections.items()}

    def changes_from(self, stored: Stored) -> dict[str, str]:
        """Each key whose value differs, with a phrase that says how. A file may have moved."""
        before, now = (Layer.of(sections).values for sections in (stored, self.dump()))
        places = ["run.dataset"] * is_path(self.run.dataset) + [f"dataset.{name}" for name in self.files]
        return {
            key: f"{key} is {before[key]} there and {value} here"
            for key, value in now.items()
            if before.get(key, value) != value and key not in places
        }

    def require_same(self, stored: Stored, folder: Path, *, but: str = "") -> None:
        if changes := [change for key, change in self.changes_from(stored).items() if key != but]:
            raise VecformerError(
                f"{folder} resumes only with its own settings: {'; '.join(changes)}. "
                "Leave those out, or start anew."
            )


def input_paths(settings: Stored) -> list[Path]:
    """What these settings read. A dataset's folder is left out: it may hold outputs beside its files."""
    values = (value for section in ("run", "dataset") for value in settings.get(section, {}).values())
    paths = [Path(value) for value in values if isinstance(value, str) and Path(value).is_absolute()]
    return [path for path in paths if str(path) != settings["run"].get("dataset") or not path.is_dir()]
