"""Every verb, from the shell and from Python, beside stock_verbs.py. Part of speed.py.

From the shell, each input starts with no compiled kernel on either side. From Python, it is the second
call, except that a peer that trains, which dwarfs its warm-up, is timed once after its imports.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import vecformer_vcc as vcc
from generated_screen import GeneratedScreen
from measure import PAPERS, PAPERS_SIZES, REUSE_MEMORY, Race, as_flags, run_python
from stock_verbs import TRIALS, WIDTH

from vecformer_cli import experiments
from vecformer_cli.tables import write_table

STOCK_VERBS = Path(__file__).with_name("stock_verbs.py")
# The file and the epochs. No kernel was tuned on either graph.
GRAPHS = {
    "chameleon": ("chameleon_filtered/raw/chameleon_filtered.npz", 100),
    "tolokers": ("tolokers/raw/tolokers.npz", 6),
}
SCREENS = {"3,000 generated cells": (3000, 500, 30), "30,000 generated cells": (30_000, 2000, 150)}


def _race(
    label: str, folder: Path, words: list[object], call: Callable[[], Any] | None, peer: list[object] | None
) -> Iterator[Race]:
    cold = {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    ours = run_python("-m", "vecformer_cli", *words, "--json", environment=cold)
    theirs = run_python(STOCK_VERBS, *peer, environment=cold | REUSE_MEMORY) if peer else {}
    yield Race(f"{label}, from the shell", ours["wall_seconds"], theirs.get("wall_seconds"))
    if peer and peer[0] not in ("pretrain", "finetune", "compare", "tune"):
        theirs = run_python(STOCK_VERBS, *peer, "warm", environment=cold | REUSE_MEMORY)
    if call:
        call()
        start = time.perf_counter()
        call()
        yield Race(f"{label}, from Python", time.perf_counter() - start, theirs.get("seconds"))


def graph_verbs(data_dir: Path) -> Iterator[Race]:
    for name, (file, epochs) in GRAPHS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder, source = Path(temporary), data_dir / file
            first, run, table = folder / "first", folder / "run", folder / "table.csv"
            fixed = {"dataset": source, "epochs": epochs, "patience": 0, "hidden": WIDTH, "layers": 2}
            verbs: dict[str, tuple[list[Path], dict[str, Any]]] = {
                "pretrain": ([], {"dataset": source, "pretrain.epochs": epochs, "out": first}),
                "finetune": ([], {"start_from": first, "epochs": epochs, "patience": 0, "out": run}),
                "evaluate": ([run], {}),
                "predict": ([run], {"out": table}),
                "embed": ([run], {"out": table}),
                "compare": ([], fixed | {"models": "gcn,gat,sage", "seeds": 1, "out": folder / "all"}),
                "tune": ([], fixed | {"model": "gcn", "trials": TRIALS, "out": folder / "tuning"}),
                "report": ([run], {"out": folder / "page.html"}),
            }
            for verb, (runs, keywords) in verbs.items():
                flags = [
                    f"--{key.replace('start_', '').replace('.', '-')}={value}"
                    for key, value in keywords.items()
                ]
                if "dataset" in keywords:  # as in the peer
                    own = {"self_weight": False} | (PAPERS | PAPERS_SIZES if verb == "pretrain" else {})
                    flags, keywords = [*flags, *as_flags(own)], keywords | own
                force = {"force": True} if "out" in keywords else {}
                yield from _race(
                    f"{name}: {verb}",
                    folder,
                    [verb, *runs, *flags, *["--force"] * bool(force)],
                    partial(getattr(experiments, verb), *runs, **keywords, **force),
                    None if verb == "report" else [verb, source, folder, epochs],
                )


def gene_verbs() -> Iterator[Race]:
    for name, size in SCREENS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            source, genes, run = folder / "screen.h5ad", folder / "genes.h5ad", folder / "run"
            GeneratedScreen(*size).write(source)
            truth, ranked = folder / "labels.csv", folder / "ranked.csv"
            for verb, out, call in (
                ("labels", truth, lambda: write_table(vcc.labels(source), folder / "again.csv")),  # noqa: B023
                ("build-graph", genes, partial(vcc.build_graph, source, out=genes, force=True)),
            ):
                yield from _race(
                    f"{name}: vcc {verb}",
                    folder,
                    ["vcc", verb, "--input", source, "--out", out],
                    call,
                    [verb, source, folder, 0],
                )
            experiments.finetune(dataset=genes, out=run, model="gcn", epochs=1)
            target = pd.read_csv(truth, nrows=1)["target"][0]
            words = ["vcc", "predict", run, "--targets", target, "--out", ranked]
            yield from _race(f"{name}: vcc predict", folder, words, partial(vcc.predict, run, target), None)
            words = ["vcc", "score", "--predicted", ranked, "--truth", truth, "--include-trained"]
            yield from _race(
                f"{name}: vcc score",
                folder,
                words,
                partial(vcc.score, ranked, truth, include_trained=True),
                None,
            )
    yield from _race("list", folder, ["list"], None, None)
