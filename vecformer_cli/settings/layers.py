"""The settings from one source. A key is `section.name`, or a bare `name` for every section that has it."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from vecformer_cli.core import VecformerError
from vecformer_cli.files import reading

# A `setting` is a keyword or a --set. The last three need not apply to anything, and a `default`, which
# outranks a model's own, does not count as given.
Origin = Literal["flag", "setting", "config", "stored", "implied", "default"]


class Layer(NamedTuple):
    values: dict[str, Any]
    origin: Origin = "implied"

    @classmethod
    def of(cls, values: Mapping[str, Any], origin: Origin = "implied") -> Self:
        """Nested tables become dotted keys, and the model `gat+irm` is `gat` with the objective `irm`."""
        flat: dict[str, Any] = {}
        for key, value in values.items():
            if isinstance(value, Mapping):
                flat |= {f"{key}.{_spelling(name)}": inner for name, inner in value.items()}
            else:
                section, dot, name = key.rpartition(".")
                flat[section + dot + _spelling(name)] = value
        model, plus, objective = str(flat.get("model")).partition("+")
        if plus and "objective" in flat:
            raise VecformerError(f"{flat['model']} names an objective already. Leave out --objective.")
        return cls(flat | ({"model": model.strip(), "objective": objective.strip()} if plus else {}), origin)


def _spelling(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def read_config(path: Path) -> Layer:
    with reading(path, "--config takes a TOML file of settings."):
        return Layer.of(tomllib.loads(path.read_text(encoding="utf-8-sig")), "config")


def by_name(layers: Iterable[Layer]) -> dict[str, Any]:
    """The last value of each setting, in whatever section."""
    return {key.rpartition(".")[2]: value for layer in layers for key, value in layer.values.items()}


def typed(layers: Iterable[Layer]) -> list[Layer]:
    """Those of the call itself."""
    return [layer for layer in layers if layer.origin in ("flag", "setting")]
