"""The gene graph's file. docs/genes.md describes what it holds."""

import shlex
from pathlib import Path

import anndata
import h5py
import numpy as np

from vecformer_cli.core import VecformerError
from vecformer_cli.files import reading, require_readable_version, writing

FORMAT_VERSION = 1
SETTINGS, GRAPH = "vecformer", "coexpression"  # in uns, and in varp
FIX = "Make it with: vecformer vcc build-graph"


def write_gene_graph(graph: anndata.AnnData, out: Path) -> None:
    with writing(out) as path:
        graph.write_h5ad(path, convert_strings_to_categoricals=False)


def read_gene_graph(path: Path) -> anndata.AnnData:
    with reading(path, FIX):
        with h5py.File(path, "r") as file:  # first, as a screen's cells may not fit in memory
            if f"uns/{SETTINGS}/format_version" not in file:
                raise VecformerError(
                    f"{path} is not a gene graph. If it is a screen, make one: vecformer vcc build-graph "
                    f"--input {shlex.quote(str(path))}"
                )
            require_readable_version(path, file[f"uns/{SETTINGS}/format_version"][()], FORMAT_VERSION)
        return anndata.read_h5ad(path)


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
