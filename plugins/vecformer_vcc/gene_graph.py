"""The gene graph's file. docs/genes.md describes what it holds."""

import io
from pathlib import Path

import anndata
import h5py
import numpy as np

from vecformer_cli.plugin import VecformerError, reading, require_readable_version, shell_word, writing
from vecformer_vcc.genes import GeneFinder
from vecformer_vcc.guides import TargetFinder

FORMAT_VERSION = 1
SETTINGS, GRAPH = "vecformer", "coexpression"  # in uns, and in varp
ANY_GUIDES = "any_guides"  # among the settings
_VERSION = f"uns/{SETTINGS}/format_version"
FIX = "Make it with: vecformer vcc build-graph"


def write_gene_graph(graph: anndata.AnnData, out: Path) -> None:
    """By way of memory: once a write has failed, as on a full disk, HDF5 crashes the process."""
    with h5py.File(image := io.BytesIO(), "w") as file:
        anndata.io.write_elem(file, "/", graph)
        file.pop("raw", None)  # an empty entry, which older versions of anndata cannot read
    with writing(out) as path:
        path.write_bytes(image.getbuffer())


def is_gene_graph(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return _VERSION in file


def read_gene_graph(path: Path) -> anndata.AnnData:
    with reading(path, FIX):
        with h5py.File(path, "r") as file:  # first, as a screen's cells may not fit in memory
            if _VERSION not in file:
                raise VecformerError(
                    f"{path} is not a gene graph. If it is a screen, make one: vecformer vcc build-graph "
                    f"--input {shell_word(path)}"
                )
            require_readable_version(path, file[_VERSION][()], FORMAT_VERSION)
        return anndata.read_h5ad(path)


def finder_of(graph: anndata.AnnData) -> GeneFinder:
    """A graph that lacks ANY_GUIDES knows only numbered guides, and its runs were trained on that reading."""
    if ANY_GUIDES in graph.uns[SETTINGS]:
        return TargetFinder(graph.var, graph.obs_names)
    return GeneFinder(graph.var)


def calls(graph: anndata.AnnData) -> np.ndarray:
    """Perturbations × genes: which are differentially expressed."""
    return graph.layers["fdr"] < graph.uns[SETTINGS]["fdr"]


def summarise(graph: anndata.AnnData) -> dict[str, int]:
    return {
        "genes": graph.n_vars,
        "edges": graph.varp[GRAPH].nnz // 2,
        "components": graph.varm["pca"].shape[1],
        "perturbations": graph.n_obs,
        "calls": int(calls(graph).sum()),
    }
