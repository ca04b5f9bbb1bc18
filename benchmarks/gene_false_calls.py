"""False calls on a real screen's control cells, and the calls that its perturbations keep.

python benchmarks/gene_false_calls.py PAPALEXI.h5ad
"""

from pathlib import Path

import anndata
import numpy as np
import typer
import vecformer_vcc as vcc

COLUMN, CONTROL = "target_gene", "non-targeting"
P_VALUES, SIZES, GROUPS, FDR = ("normal", "calibrated"), (10, 30, 100), 1000, 0.05


def share_with_a_call(controls: anndata.AnnData, size: int, p_values: str) -> float:
    """Of random groups of control cells. Each round tests the groups in one half against the other half."""
    random, called = np.random.default_rng(0), list[bool]()
    labels = [f"sham {cell // size}" for cell in range(controls.n_obs // 2 // size * size)]
    while len(called) < GROUPS:
        controls.obs[COLUMN] = random.permutation(labels + [CONTROL] * (controls.n_obs - len(labels)))
        tests = vcc.labels(controls, p_values=p_values, pool=True)
        called += (tests.groupby("target", observed=True)["fdr"].min() < FDR).tolist()
    return float(np.mean(called[:GROUPS]))


def main(path: Path) -> None:
    screen = anndata.read_h5ad(path)
    controls = screen[screen.obs[COLUMN] == CONTROL].copy()
    for p_values in P_VALUES:
        shares = {size: f"{share_with_a_call(controls, size, p_values):.1%}" for size in SIZES}
        calls = (vcc.labels(screen, p_values=p_values)["fdr"] < FDR).sum()
        print(f"{p_values}: {calls} calls; sham groups with a call, by their cells: {shares}")


if __name__ == "__main__":
    typer.run(main)
