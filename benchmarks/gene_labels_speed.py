"""`vecformer_vcc.labels` beside hpdex and illico, on generated screens in memory.

The ratio is that of the default, calibrated p-values. `normal` is the test that the other two run.

pip install -e '.[bench]' && python benchmarks/gene_labels_speed.py
"""

import json
import time
from collections.abc import Callable
from importlib.metadata import version

import anndata
import hpdex
import illico
import scanpy
import vecformer_vcc
from generated_screen import GeneratedScreen
from measure import RESULTS, machine

COLUMN, CONTROL, REPEATS = "target_gene", "non-targeting", 3
# Cells, the share of non-zeros, and how the matrix is stored.
CASES = [
    *((cells, density, "csr float32") for cells in (20_000, 200_000) for density in (0.45, 0.1)),
    *((20_000, 0.45, form) for form in ("csc float32", "dense float32", "csr float64")),
]
TOOLS: dict[str, Callable[[anndata.AnnData, int], object]] = {
    "vecformer": lambda screen, threads: vecformer_vcc.labels(screen, threads=threads),
    "normal": lambda screen, threads: vecformer_vcc.labels(screen, threads=threads, p_values="normal"),
    "hpdex": lambda screen, threads: hpdex.parallel_differential_expression(
        screen, COLUMN, CONTROL, threads=threads, show_progress=False
    ),
    "illico": lambda screen, threads: illico.asymptotic_wilcoxon(screen, True, COLUMN, CONTROL, threads),
}


def log_normalised(cells: int, density: float, form: str) -> anndata.AnnData:
    screen, (layout, dtype) = GeneratedScreen(cells, 2000, density=density).in_memory(), form.split()
    screen.X = screen.X.astype(dtype)
    scanpy.pp.normalize_total(screen)
    scanpy.pp.log1p(screen)
    screen.X = screen.X.toarray() if layout == "dense" else screen.X.asformat(layout)
    return screen


def main() -> None:
    records = []
    for cells, density, form in CASES:
        screen = log_normalised(cells, density, form)
        for threads in (1, 2):
            seconds = dict.fromkeys(TOOLS, float("inf"))
            for name, tool in [*TOOLS.items()] * REPEATS:  # the best of each, so none pays for compiling
                start = time.perf_counter()
                tool(screen, threads)
                seconds[name] = min(seconds[name], round(time.perf_counter() - start, 3))
            ratio = round(min(seconds["hpdex"], seconds["illico"]) / seconds["vecformer"], 1)
            records.append(
                {
                    "cells": cells,
                    "density": density,
                    "form": form,
                    "threads": threads,
                    **seconds,
                    "ratio": ratio,
                }
            )
            print(records[-1], flush=True)
    about = machine() | {peer: version(peer) for peer in ("hpdex", "illico")}
    lines = [json.dumps(record) + "\n" for record in (about, *records)]
    (RESULTS / "gene_labels_speed.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
