"""Opens a screen, from an .h5ad file or an AnnData, without loading its matrix."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import anndata
import h5py
import pandas as pd

from vecformer_cli.plugin import PathLike, VecformerError, plugin_log, reading, some_of

log = plugin_log(__name__)

type Source = anndata.AnnData | PathLike | None  # None is the bundled screen
BUNDLED = Path(str(files("vecformer_data") / "ishikawa.h5ad"))
_FIX = "Give an .h5ad file of cells by genes, written by anndata 0.7 or later."


@dataclass(frozen=True)
class Screen:
    name: str
    obs: pd.DataFrame
    var: pd.DataFrame
    matrix: Any  # an array, a sparse matrix, or either's place in a file
    other_layers: list[str]
    log_base: float  # if the values are logarithms


def file_of(source: Source) -> PathLike | None:
    """The file that is read, if any."""
    if isinstance(source, str | os.PathLike):
        return source
    return BUNDLED if source is None else getattr(source, "filename", None)


@contextmanager
def open_screen(source: Source, layer: str | None) -> Iterator[Screen]:
    """Faults inside the block are reported as the screen's."""
    if source is None:
        log.info("No --input given: using the bundled screen (Ishikawa et al., 2023).")
    if isinstance(source, anndata.AnnData):
        with reading("the AnnData"):
            yield _in_memory(source, layer)
        return
    if not isinstance(source, str | os.PathLike | None):
        raise VecformerError(f"A screen is an AnnData or a path, not a {type(source).__name__}.")
    path = BUNDLED if source is None else Path(source)
    if not path.is_file():
        raise VecformerError(f"There is no file {path}. {_FIX}")
    with reading(path, _FIX), h5py.File(path, "r") as file:
        yield _in_file(path.name, file, layer)


def _choose(
    name: str, x: Any, raw: Any, layers: Mapping[str, Any], layer: str | None
) -> tuple[Any, list[str]]:
    """The matrix that `layer` names, and the names of the others."""
    found = {key: each for key, each in {"X": x, "raw": raw, **layers}.items() if key and each is not None}
    if (layer or "X") not in found:
        raise VecformerError(
            f"{name} has no matrix '{layer or 'X'}'. Choose with --layer from: {some_of(found)}."
        )
    return found.pop(layer or "X"), list(found)


def _log_base(about: Mapping[str, Any] | None, layer: str | None) -> float:
    """From what scanpy's log1p noted of X, and so of its copy in raw."""
    return float((about or {}).get("base") or math.e) if layer in (None, "X", "raw") else math.e


def _in_memory(adata: anndata.AnnData, layer: str | None) -> Screen:
    raw = None if adata.raw is None else adata.raw.X
    matrix, others = _choose("The AnnData", adata.X, raw, adata.layers, layer)
    var = adata.raw.var if layer == "raw" and "raw" not in adata.layers else adata.var
    return Screen("AnnData", adata.obs, var, matrix, others, _log_base(adata.uns.get("log1p"), layer))


def _in_file(name: str, file: h5py.File, layer: str | None) -> Screen:
    if "uns/vecformer" in file:
        raise VecformerError(f"{name} is a gene graph already. --input takes the screen's cells.")
    if not isinstance(file.get("obs"), h5py.Group):
        raise ValueError("it has no table of cells")
    layers = file.get("layers", {})
    matrix, others = _choose(name, file.get("X"), file.get("raw/X"), layers, layer)
    var = file["raw/var" if layer == "raw" and "raw" not in layers else "var"]
    about_log = anndata.io.read_elem(file["uns/log1p"]) if "uns/log1p" in file else None
    obs, var = map(anndata.io.read_elem, (file["obs"], var))
    return Screen(name, obs, var, matrix, others, _log_base(about_log, layer))
