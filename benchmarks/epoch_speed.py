"""Epochs and their memory, beside the same models on stock PyG. Part of speed.py."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from measure import PAPERS, REUSE_MEMORY, Race, as_flags, finetune, run_python
from stock_pyg import CODES, CONVOLUTIONS, DATASETS, DROPOUT, LAYERS, TOKENS, WIDTH

from vecformer_cli import experiments

STOCK_PYG = Path(__file__).with_name("stock_pyg.py")
IMPORTS_MB = 400  # torch and PyG: taken off both sides
NODE_SETS, FOR_LAYERS = ("photo", "computers", "pubmed", "cs", "physics"), ("computers", "pubmed")
GNN: dict[str, Any] = {
    "hidden": WIDTH,
    "layers": LAYERS,
    "dropout": DROPOUT,
    "input_dropout": 0,
    "tuned": False,
    "self_weight": False,
    "epochs": 12,
    "patience": 0,
}
VECFORMER = GNN | {"codes": CODES, "tokens": TOKENS, "pretrain.epochs": 8} | PAPERS


def pyg_root(data_dir: Path, root: Path) -> None:
    """PyG writes beside the files."""
    for _, folder in DATASETS.values():
        (root / folder / "raw").mkdir(parents=True)
        for file in (data_dir / folder / "raw").iterdir():
            shutil.copyfile(file, root / folder / "raw" / file.name)


def in_python(name: str, data_dir: Path, gpu: int | None = None, **settings: Any) -> tuple[Any, float]:
    """The result, and the median seconds from the end of one epoch of the last stage to that of the next."""
    ends: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        result = experiments.finetune(
            dataset=name,
            data_dir=data_dir,
            out=folder,
            gpu=gpu,
            settings=settings,
            on_epoch=lambda *_: ends.append(time.perf_counter()),
        )
    return result, statistics.median(end - start for start, end in pairwise(ends[-result.epochs :]))


def require_same_size(ours: int, theirs: dict[str, Any]) -> None:
    if ours != theirs["params"]:
        raise SystemExit(f"The models differ: {ours} and {theirs['params']} parameters.")


def vecformer_epochs(data_dir: Path, root: Path, peer: Path) -> Iterator[Race]:
    for name in NODE_SETS:
        stock, sgformer = (
            run_python(peer, root, name, model, 3, environment=REUSE_MEMORY)
            for model in ("vecformer", "sgformer")
        )
        (auto, with_validation), (fp32, _) = (
            in_python(name, data_dir, None, **VECFORMER, precision=each) for each in ("auto", "fp32")
        )
        require_same_size(auto.params, stock)
        seconds = auto.seconds_per_epoch
        yield Race(f"{name}: stage-2 epoch", seconds, stock["seconds_per_epoch"])
        yield Race(f"{name}: stage-2 epoch in fp32", fp32.seconds_per_epoch, stock["seconds_per_epoch"])
        yield Race(f"{name}: stage-2 epoch, beside SGFormer", seconds, sgformer["seconds_per_epoch"])
        yield Race(
            f"{name}: stage-1 epoch",
            auto.stages["pretrain"]["seconds_per_epoch"] / seconds,
            unit="stage-2 epochs",
        )
        yield Race(f"{name}: validation", with_validation / seconds - 1, unit="stage-2 epochs")


def peak_memory(data_dir: Path, root: Path, peer: Path) -> Iterator[Race]:
    """Ours is of a whole run: both stages, validation and scoring."""
    flags = as_flags(VECFORMER)
    for name in NODE_SETS:
        ours = finetune("--dataset", name, "--data-dir", data_dir, *flags)["peak_mb"]
        if ours <= run_python("-c", "print({})")["peak_mb"]:  # a child's peak starts from its parent's
            raise SystemExit("This process has grown too large to measure others. Run the part memory first.")
        theirs = run_python(peer, root, name, "vecformer", 1)["peak_mb"]
        yield Race(f"{name}: peak memory", ours - IMPORTS_MB, theirs - IMPORTS_MB, "MB")


def graphtrans_epochs(data_dir: Path, root: Path, peer: Path) -> Iterator[Race]:
    for name in ("nci1", "nci109"):
        stock = run_python(peer, root, name, "graphtrans", 1, environment=REUSE_MEMORY)
        ours = in_python(name, data_dir, model="graphtrans-gcn", epochs=5)[0]
        require_same_size(ours.params, stock)
        yield Race(f"{name}: graphtrans-gcn epoch", ours.seconds_per_epoch, stock["seconds_per_epoch"])


def gnn_epochs(data_dir: Path, root: Path) -> Iterator[Race]:
    for name in FOR_LAYERS:
        for model in CONVOLUTIONS:
            ours = {
                each: in_python(name, data_dir, **GNN, model=model, precision=each)[0]
                for each in ("auto", "fp32")
            }
            for suffix, form in (("", "edge_index"), ("-sparse", "a sparse adjacency")):
                stock = run_python(STOCK_PYG, root, name, model + suffix, 2, environment=REUSE_MEMORY)
                require_same_size(ours["auto"].params, stock)
                for precision, words in (("auto", ""), ("fp32", " in fp32")):
                    job = f"{name}: {model} epoch{words}, beside {form}"
                    yield Race(job, ours[precision].seconds_per_epoch, stock["seconds_per_epoch"])
