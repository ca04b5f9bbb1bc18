"""Names -> lazily imported objects. Built-in parts and plugins alike come from package entry points."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.metadata import Distribution, EntryPoint, entry_points
from importlib.util import find_spec
from typing import Any

from vecformer_cli.core import VecformerError, did_you_mean

log = logging.getLogger(__name__)

OWN_PACKAGE = "vecformer"


class BrokenPluginError(VecformerError):
    """A name is registered, but what it points to cannot be used."""


@cache
def _installed() -> dict[str, dict[str, list[EntryPoint]]]:
    """By group, each name with all that claim it, vecformer's own first."""
    found: dict[str, dict[str, list[EntryPoint]]] = defaultdict(dict)
    entries = entry_points()
    for group in (group for group in entries.groups if group.startswith("vecformer.")):
        own_first = sorted(entries.select(group=group), key=lambda each: package_of(each) != OWN_PACKAGE)
        for entry in sorted(own_first, key=lambda each: each.name.lower()):
            found[group].setdefault(entry.name.lower(), []).append(entry)
    return found


def package_of(entry: EntryPoint) -> str:
    return _name_of(entry.dist) if entry.dist else entry.module


@cache
def _name_of(package: Distribution) -> str:
    return package.name  # which parses its whole README each time


class Registry:
    """The entry points of the group `vecformer.<kind>`. Listing them imports nothing."""

    def __init__(self, kind: str, noun: str) -> None:
        self.kind, self.noun = kind, noun

    def claims(self) -> dict[str, list[EntryPoint]]:
        return _installed()[f"vecformer.{self.kind}"]

    def names(self) -> list[str]:
        return list(self.claims())

    def labels(self) -> list[str]:
        """The names, each with its package if that is a plugin."""
        packages = {name: package_of(entries[0]) for name, entries in self.claims().items()}
        return [name if each == OWN_PACKAGE else f"{name} ({each})" for name, each in packages.items()]

    def faults(self, *, importing: bool) -> Iterator[str]:
        """What is wrong with each entry. Without `importing`, only clashes and missing modules show."""
        for name in self.names():
            try:
                top_module = self._entry(name).value.replace(":", ".").split(".")[0].strip()
                if importing or find_spec(top_module) is None:
                    self.load(name)
            except BrokenPluginError as error:
                yield str(error)

    def load(self, name: str, expected: type | tuple[type, ...] | None = None) -> Any:
        """Import what `name` stands for: an instance or a subclass of `expected`, if that is given."""
        entry = self._entry(name)
        origin = f"The {self.noun} '{name}' of the package {package_of(entry)}"
        try:
            found = entry.load()
        except (Exception, SystemExit) as error:  # a plugin's import can fail in any way
            raise BrokenPluginError(
                f"{origin} failed to import: {type(error).__name__}: {error}. Mend or uninstall the package."
            ) from error
        if expected and not issubclass(found if isinstance(found, type) else type(found), expected):
            wanted = expected if isinstance(expected, tuple) else (expected,)
            raise BrokenPluginError(
                f"{origin} points to {entry.value}, which is no "
                f"{' or '.join(kind.__name__ for kind in wanted)}. Mend or uninstall the package."
            )
        return found

    def _entry(self, name: str) -> EntryPoint:
        claims = self.claims()
        if name.lower() not in claims:
            raise VecformerError(
                f"Unknown {self.noun} '{name}'.{did_you_mean(name, claims)} Installed: {', '.join(claims)}."
            )
        first, *others = claims[name.lower()]
        if others:
            packages = " and ".join(map(package_of, (first, *others)))
            clash = f"The packages {packages} each register the {self.noun} '{name}'"
            if package_of(first) != OWN_PACKAGE:
                raise BrokenPluginError(f"{clash}. Uninstall all but one.")
            log.warning("%s; using vecformer's own.", clash)
        return first


encoders = Registry("encoders", "encoder")
readouts = Registry("readouts", "readout")
models = Registry("models", "model")
estimators = Registry("estimators", "estimator")
objectives = Registry("objectives", "objective")
datasets = Registry("datasets", "dataset")
openers = Registry("openers", "opener")
batch_sources = Registry("batch_sources", "batch source")
metrics = Registry("metrics", "metric")
commands = Registry("commands", "command")

BY_KIND = {name: each for name, each in dict(globals()).items() if isinstance(each, Registry)}
