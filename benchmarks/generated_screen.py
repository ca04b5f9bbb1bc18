"""Writes a generated Perturb-seq screen of raw counts, by default of the Virtual Cell Challenge's size.

python benchmarks/generated_screen.py screen.h5ad
"""

import errno
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
import typer
from scipy.optimize import brentq

from vecformer_cli.files import writing

PROGRAMS, CELLS_PER_BLOCK = 20, 2000


@dataclass
class GeneratedScreen:
    """Poisson counts. Genes share latent programs, and a knockdown moves its target and its programs."""

    cells: int = 221_273
    genes: int = 18_080
    perturbations: int = 150
    control_share: float = 38_176 / 221_273
    density: float = 0.45

    def __post_init__(self) -> None:
        self.random = random = np.random.default_rng(0)
        shape = (PROGRAMS, self.genes)
        self.loadings = (random.normal(0, 0.3, shape) * (random.random(shape) < 0.1)).astype(np.float32)
        level = random.normal(0, 2, self.genes)
        spread = random.normal(0, 0.35, (64, 1))  # about that of depth and programs together
        shift = brentq(lambda by: -np.expm1(-np.exp(level + spread + by)).mean() - self.density, -20, 20)
        self.level = (level + shift).astype(np.float32)
        self.targets = random.choice(np.argsort(level)[self.genes // 2 :], self.perturbations, replace=False)
        self.group = random.integers(self.perturbations, size=self.cells)
        self.group[random.permutation(self.cells)[: round(self.cells * self.control_share)]] = -1
        names = np.array([f"G{gene}" for gene in range(self.genes)])
        labels = np.append(names[self.targets], "non-targeting")[self.group]
        self.obs = pd.DataFrame({"target_gene": pd.Categorical(labels)}, np.arange(self.cells).astype(str))
        self.var = pd.DataFrame(index=names)

    def blocks(self) -> Iterator[sp.csr_matrix]:
        for group in np.array_split(self.group, -(-self.cells // CELLS_PER_BLOCK)):
            hit, target = np.flatnonzero(group >= 0), self.targets[group[group >= 0]]
            activity = self.random.standard_normal((len(group), PROGRAMS), np.float32)
            activity[hit] -= self.loadings[:, target].T
            log_rate = activity @ self.loadings + self.level + self.random.normal(0, 0.25, (len(group), 1))
            log_rate[hit, target] -= 2
            yield sp.csr_matrix(self.random.poisson(np.exp(log_rate)).astype(np.float32))

    def in_memory(self) -> anndata.AnnData:
        return anndata.AnnData(sp.vstack(list(self.blocks())), self.obs, self.var)

    def write(self, path: Path) -> None:
        # HDF5 crashes on a full disk. A value takes 8 bytes, and the rest is a margin.
        needed = (10 * self.density * self.genes + 100) * self.cells + 100 * self.genes + 1e6
        with writing(path) as partial:
            if shutil.disk_usage(partial.parent).free < needed:
                raise OSError(errno.ENOSPC, f"The screen needs {needed / 1e6:,.0f} MB of room", str(path))
            anndata.AnnData(obs=self.obs, var=self.var).write_h5ad(partial)
            blocks = self.blocks()
            with h5py.File(partial, "a") as file:
                anndata.io.write_elem(file, "X", next(blocks), dataset_kwargs={"indptr_dtype": "int64"})
                for block in blocks:
                    anndata.io.sparse_dataset(file["X"]).append(block)


def main(out: Path, cells: int = GeneratedScreen.cells, genes: int = GeneratedScreen.genes) -> None:
    GeneratedScreen(cells, genes).write(out)


if __name__ == "__main__":
    typer.run(main)
