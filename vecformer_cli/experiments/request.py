"""The door: from a verb's arguments to a request."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.in_memory import as_settings
from vecformer_cli.files import PathLike
from vecformer_cli.settings.layers import Layer, by_name, read_config, typed
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.run import FILES
from vecformer_cli.training import team
from vecformer_cli.training.machine import choose_device

type Table = PathLike | pd.DataFrame | None
_NO_SETTINGS = ("gpu", "data_dir", "on_epoch", "config")
_IDLE = (({"batch_size", "fanouts"}, "batching", "whole"), ({"patience"}, "monitor", "none"))


def keywords_of(arguments: Mapping[str, Any], *own: str) -> dict[str, Any]:
    """From a verb's `locals()`: all that was given, but for the verb's `own` arguments."""
    keywords = {**arguments, **arguments["more"]}
    return {key: value for key, value in keywords.items() if value is not None and key not in ("more", *own)}


def request_of(arguments: Mapping[str, Any], *own: str) -> Request:
    keywords = keywords_of(arguments, "out", "resume", "force", *own)
    gpu, data_dir, on_epoch, config = (keywords.pop(key, None) for key in _NO_SETTINGS)
    return Request(layers_of(keywords, config), choose_device(gpu), data_dir, on_epoch, config, team.size())


def layers_of(keywords: Mapping[str, Any], config: PathLike | None = None) -> tuple[Layer, ...]:
    """`flags` holds those of the shell, and `settings` those whose keys have dots."""
    given = {**keywords.get("settings", {}), **keywords}
    given = {
        key: value for key, value in given.items() if value is not None and key not in ("flags", "settings")
    }
    graph, given = as_settings(given)
    layers = (
        *([read_config(Path(config))] if config else []),
        Layer(graph),
        Layer.of(keywords.get("flags", {}), "flag"),
        Layer.of(given, "setting"),
    )
    values, in_call = by_name(layers), by_name(typed(layers))
    for names, other, value in _IDLE:
        for name in in_call.keys() & names if values.get(other) == value else ():
            raise VecformerError(f"'{name}' has no effect where '{other}' is {value}. Leave one of them out.")
    if not values.keys() & {"nodes", "edges"}:
        return layers
    if (dataset := values.get("dataset")) not in (None, "tables"):
        raise VecformerError(f"--dataset {dataset} and --nodes or --edges each name the data. Leave one out.")
    # A new graph takes none of its files from an earlier run's.
    return Layer({"dataset": "tables", **dict.fromkeys((*FILES, "encoding"))}), *layers
