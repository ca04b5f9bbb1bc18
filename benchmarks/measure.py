"""What the benchmarks share: running a program that prints JSON, and describing the machine."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import psutil

RESULTS = Path(__file__).parent / "results"
REUSE_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}  # a peer's best case in time

# VecFormer with the paper's inputs, reconstruction target and attention, as the stock peers have them.
PAPERS = {"structure": "none", "feature_target": "raw", "cosine_attention": False, "residual_dropout": True}
PAPERS_SIZES = {"codes": 256, "tokens": 64}


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    return [f"--set={key}={value}" for key, value in settings.items()]


# The plain model in fp32, with which the large graphs and the tables are measured.
PLAIN = (
    "--precision=fp32",
    "--lr=0.002",
    "--set=self_weight=false",
    "--set=averaging=0",
    "--set=input_dropout=0",
    "--set=weight_decay=0.0005",
    "--set=loss_share=1",
    *as_flags(PAPERS | PAPERS_SIZES),
)


class Race(NamedTuple):
    """Our cost beside a peer's, from the same run."""

    job: str
    ours: float
    peer: float | None = None
    unit: str = "s"

    @property
    def ratio(self) -> float | None:
        return self.peer and self.peer / self.ours


def run_python(
    *arguments: object, environment: Mapping[str, str] | None = None, own_memory: bool = False
) -> dict[str, Any]:
    """What the program printed, with its wall time and peak resident memory added.

    `own_memory` adds a sampled peak without the pages of mapped files, which the system can drop.
    """
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command, stdout=output, stderr=log, env={**os.environ, **(environment or {})}
        )
        watched, own = psutil.Process(process.pid), 0
        while own_memory and watched.status() != psutil.STATUS_ZOMBIE:
            own = max(own, (used := watched.memory_info()).rss - used.shared)
            time.sleep(0.02)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read()}")
        peak_mb = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
        return (
            json.load(output)
            | {"wall_seconds": round(seconds, 2), "peak_mb": peak_mb}
            | ({"own_mb": own >> 20} if own_memory else {})
        )


def finetune(*flags: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return run_python("-m", "vecformer_cli", "finetune", *flags, "--out", folder, "--json")


def machine() -> dict[str, Any]:
    about = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    libraries = {library: version(library) for library in ("vecformer", "torch", "torch-geometric", "numba")}
    return {"cpu": name[1] if name else platform.processor(), "cores": os.cpu_count(), **libraries}
