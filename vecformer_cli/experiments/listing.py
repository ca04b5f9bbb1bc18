"""What each installed model, estimator, encoder, readout and objective is, and which tasks it can do."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from vecformer_cli import registry
from vecformer_cli.core import Level
from vecformer_cli.models.base import Preset


def describe(kind: registry.Registry) -> Iterator[tuple[str, str, str]]:
    """Each one's label, its levels of task, and a sentence."""
    for name, label in zip(kind.names(), kind.labels(), strict=True):
        levels, about = "", "Broken."
        with suppress(registry.BrokenPluginError, AttributeError):
            found = kind.load(name)
            levels = ", ".join(level for level in get_args(Level) if _can_do(found, level))
            about = _about(found)
        yield label, levels, about


def _can_do(found: Any, level: Level) -> bool:
    if not isinstance(found, Preset):
        return level in found.levels
    if found.whole:
        return level in found.whole.levels
    parts = registry.encoders.load(str(found.encoder)), registry.readouts.load(str(found.readout_for(level)))
    return all(level in part.levels for part in parts)


def _about(found: Any) -> str:
    if isinstance(found, Preset):
        if found.whole:
            return found.about or _about(found.whole)
        is_plain = found.readout == "linear"  # then it is the encoder that makes the model
        kind, name = (registry.encoders, found.encoder) if is_plain else (registry.readouts, found.readout)
        return f"{found.encoder} + {found.readout}. {found.about or _about(kind.load(str(name)))}"
    sentence = (inspect.getdoc(found) or "").partition("\n")[0]
    return sentence + " Needs environments." * getattr(found, "needs_environments", False)
