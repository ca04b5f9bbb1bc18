"""Generated screens, and the plain, slow form of the tests."""

import anndata
import numpy as np
import pandas as pd
import scanpy
import scipy.sparse as sp
from scipy.stats import false_discovery_control, mannwhitneyu

CONTROL = "non-targeting"


def generated_screen(targets=12, genes=30, cells=40, seed=0):
    """Raw counts. Genes G0-G2, G3-G5 and so on vary together, and knocking one out lowers its three."""
    random = np.random.default_rng(seed)
    group = random.permutation(np.r_[np.arange(targets).repeat(cells), np.full(5 * cells, -1)])
    log_rate = random.normal(0, 0.5, (len(group), genes // 3)).repeat(3, 1) + random.normal(1, 0.3, genes)
    log_rate -= 1.5 * (np.arange(genes) // 3 == group[:, None] // 3) + (np.arange(genes) == group[:, None])
    names = np.array([*(f"G{gene}" for gene in range(genes)), CONTROL], object)
    return anndata.AnnData(
        sp.csr_matrix(random.poisson(np.exp(log_rate)).astype(np.float32)),
        pd.DataFrame({"target_gene": names[group]}, np.arange(len(group)).astype(str)),
        pd.DataFrame(index=names[:-1]),
    )


def log_normalised(screen):
    screen = screen.copy()
    scanpy.pp.normalize_total(screen)
    scanpy.pp.log1p(screen)
    return screen


def assert_equals_scipy(table, screen):
    """`screen` holds log values."""
    x = (screen.X.toarray() if sp.issparse(screen.X) else screen.X).astype(np.float64)
    label = screen.obs["target_gene"].to_numpy()
    controls = x[label == CONTROL]
    assert set(table["target"]) == set(label) - {CONTROL}
    for target, rows in table.groupby("target", observed=True):
        cells = x[label == target]
        is_constant = np.ptp(np.vstack([cells, controls]), axis=0) == 0
        with np.errstate(all="ignore"):
            p = np.where(is_constant, 1, mannwhitneyu(cells, controls, method="asymptotic").pvalue)
        change = np.log2((np.expm1(cells.mean(0)) + 1e-9) / (np.expm1(controls.mean(0)) + 1e-9))
        assert rows["feature"].tolist() == screen.var_names.tolist()
        np.testing.assert_allclose(rows["p_value"], p, rtol=1e-9, atol=0)
        np.testing.assert_allclose(rows["fdr"], false_discovery_control(p), rtol=1e-9, atol=0)
        np.testing.assert_allclose(rows["log2_fold_change"], change, rtol=1e-9, atol=1e-9)
