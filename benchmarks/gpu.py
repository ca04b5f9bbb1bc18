"""Everything that needs a GPU: its tests, then epochs on each CUDA path. It stops itself after 8 minutes.

python benchmarks/gpu.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from generated_graph import main as generate
from measure import RESULTS, machine

from vecformer_cli.experiments import finetune

TEST_SECONDS, ALL_SECONDS, LONGEST_RUN = 270, 480, 30
PATHS = [("fp32", ""), ("bf16", ""), ("fp32", "triton"), ("fp32", "graphs"), ("bf16", "triton,graphs")]


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This needs a GPU.")
    start = time.monotonic()
    tests = subprocess.run(
        ["timeout", str(TEST_SECONDS), sys.executable, "-m", "pytest", "-q", "-k", "cuda"],
        cwd=Path(__file__).parents[1],
    )
    record = {
        "machine": machine() | {"gpu": torch.cuda.get_device_name()},
        "tests_passed": not tests.returncode,
        "epochs": [],
    }
    with tempfile.TemporaryDirectory() as folder:
        generate(large := Path(folder, "graph"), 100_000)
        for dataset in ("citeseer", large):
            for precision, paths in PATHS:
                if time.monotonic() - start > ALL_SECONDS - LONGEST_RUN:
                    raise SystemExit("Out of time. What was measured is saved.")
                os.environ["VECFORMER_CUDA"] = paths
                settings = {"hidden": 256, "pretrain": {"epochs": 15}, "epochs": 15, "precision": precision}
                result = finetune(
                    dataset=dataset, gpu=0, out=Path(folder, "run"), force=True, settings=settings
                )
                seconds = {name: stage["seconds_per_epoch"] for name, stage in result.stages.items()}
                line = {
                    "dataset": Path(dataset).name,
                    "precision": precision,
                    "paths": paths,
                    **seconds,
                    "valid": result.metrics["valid"]["accuracy"],
                }
                print(line, flush=True)
                record["epochs"].append(line)  # type: ignore[attr-defined]
                (RESULTS / "gpu.json").write_text(json.dumps(record, indent=2) + "\n")
    raise SystemExit(tests.returncode)


if __name__ == "__main__":
    main()
