"""Hands each component its own options, out of layers of settings in which the later ones win.

A key is `section.name`, or a bare `name`, which goes to every section that has such an option.
"""

import logging
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

from pydantic import ValidationError

from vecformer_cli.core import Options, VecformerError, did_you_mean
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.files import reading

log = logging.getLogger(__name__)

OptionsT = TypeVar("OptionsT", bound=Options)


class Layer(NamedTuple):
    values: dict[str, Any]
    if_unused: Literal["refuse", "warn", "ignore"]

    @classmethod
    def of(cls, values: Mapping[str, Any], if_unused: Literal["refuse", "warn", "ignore"]) -> Self:
        """Nested tables become dotted keys."""
        flat: dict[str, Any] = {}
        for key, value in values.items():
            if isinstance(value, Mapping):
                flat |= {f"{key}.{_spelling(name)}": inner for name, inner in value.items()}
            else:
                section, dot, name = key.rpartition(".")
                flat[section + dot + _spelling(name)] = value
        return cls(_with_pair_split(flat), if_unused)


def _with_pair_split(values: Mapping[str, Any]) -> dict[str, Any]:
    """The model `gat+irm` is the model `gat` with the objective `irm`."""
    model, plus, objective = str(values.get("model")).partition("+")
    if plus and "objective" in values:
        raise VecformerError(f"{values['model']} names an objective already. Leave out --objective.")
    return {**values, **({"model": model.strip(), "objective": objective.strip()} if plus else {})}


def _spelling(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def read_config(path: Path) -> Layer:
    with reading(path, "--config takes a TOML file of settings."):
        return Layer.of(tomllib.loads(path.read_text(encoding="utf-8-sig")), "refuse")


class Settings:
    def __init__(self, layers: Iterable[Layer]) -> None:
        self._given = tuple(layers)
        self.layers = list(self._given)
        self.sections: dict[str, Options] = {}
        self.known_keys: set[str] = set()

    def is_set_by_user(self, name: str) -> bool:
        """In any section."""
        return any(key.rpartition(".")[2] == name for layer in self._given for key in layer.values)

    def given(self, name: str) -> Any:
        """The last value that the user gave it, in any section."""
        values = [
            value
            for layer in self._given
            for key, value in layer.values.items()
            if key.rpartition(".")[2] == name
        ]
        return values[-1] if values else None

    def add_defaults(self, *defaults: Mapping[str, Any]) -> None:
        """Layers beneath all the others. They may speak of parts that the user has swapped out."""
        self.layers[:0] = [Layer.of(values, "ignore") for values in defaults]

    def resolve(
        self, section: str, kind: type[OptionsT], defaults: Options | None = None, *, bare_keys: bool = True
    ) -> OptionsT:
        keys = {name: name for name in kind.model_fields if bare_keys}
        keys |= {f"{section}.{name}": name for name in kind.model_fields}
        self.known_keys.update(keys)
        values = dict(defaults or {})
        for layer in self.layers:
            values |= {name: layer.values[key] for key, name in keys.items() if key in layer.values}
        try:
            options = kind.model_validate(values)
        except ValidationError as error:
            raise VecformerError(" ".join(_explain(section, fault) for fault in error.errors())) from error
        self.sections[section] = options
        return options

    def check_all_used(self, model: str) -> None:
        """Call this once every section is resolved."""
        faults = []
        for layer in self.layers:
            for key in sorted(layer.values.keys() - self.known_keys):
                if layer.if_unused != "ignore" and key in TableOptions.model_fields:
                    raise VecformerError(
                        f"'{key}' is a setting of tables, and does not apply to this data. Leave it out."
                    )
                if layer.if_unused == "refuse":
                    faults.append(f"Unknown setting '{key}'.{did_you_mean(key, self.known_keys)}")
                elif layer.if_unused == "warn":
                    log.warning("Ignoring %s: %s has no such setting on this data.", key, model)
        if faults:
            known = ", ".join(sorted(key for key in self.known_keys if "." not in key))
            raise VecformerError(f"{' '.join(faults)} The settings of {model}: {known}.")

    def dump(self) -> dict[str, dict[str, Any]]:
        return {section: options.model_dump(mode="json") for section, options in self.sections.items()}

    def changes_from(self, stored: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
        """Each key whose value differs from the stored one, with a phrase that says how."""
        before, now = (Layer.of(sections, "ignore").values for sections in (stored, self.dump()))
        return {
            key: f"{key} is {before[key]} there and {value} here"
            for key, value in now.items()
            if before.get(key, value) != value
        }


def _explain(section: str, fault: Mapping[str, Any]) -> str:
    reason = fault["msg"].removeprefix("Value error, ")
    reason = reason[0].lower() + reason[1:]
    if not fault["loc"]:
        return f"Invalid {section} settings: {reason}."
    name = fault["loc"][0] if section == "run" else f"{section}.{fault['loc'][0]}"
    return f"Invalid {name} '{fault['input']}': {reason}."
