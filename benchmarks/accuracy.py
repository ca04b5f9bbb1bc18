"""Scores with default settings, through the command line. Finished runs are kept, so it resumes.

python benchmarks/accuracy.py --data-dir DIR
"""

import json
import statistics
from pathlib import Path
from typing import Annotated, Any

import typer
from measure import RESULTS, finetune, machine

SEEDS = {"citeseer-ood": 5, "cora-ood": 5}  # 3 on any other


def summary(runs: list[dict[str, Any]]) -> str:
    cells = []
    for split in runs[0]["metrics"]:
        scores = [100 * next(iter(run["metrics"][split].values())) for run in runs]  # the headline metric
        cells.append(f"{split} {statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}")
    return ", ".join([*cells, f"slowest seed {max(run['wall_seconds'] for run in runs)} s"])


def main(
    data_dir: Annotated[Path, typer.Option(help="A folder of the benchmarks' files.")],
    datasets: str = "citeseer-ood,photo",
    models: str = "vecformer,vecformer-paper,gat",
    out: Path = RESULTS / "accuracy.jsonl",
) -> None:
    lines = out.read_text().splitlines() if out.exists() else []
    done = {(run["dataset"], run["model"], run["seed"]): run for run in map(json.loads, lines)}
    for dataset in datasets.split(","):
        for model in models.split(","):
            seeds = range(SEEDS.get(dataset, 3))
            for seed in seeds:
                if (dataset, model, seed) in done:
                    continue
                result = finetune(
                    "--dataset", dataset, "--data-dir", data_dir, "--model", model, "--seed", seed
                )
                kept = {
                    key: result[key]
                    for key in ("dataset", "model", "params", "epochs", "wall_seconds", "metrics")
                }
                done[dataset, model, seed] = {"seed": seed, **kept, "machine": machine()}
                with out.open("a") as file:
                    print(json.dumps(done[dataset, model, seed]), file=file)
            print(
                f"{dataset}, {model}: {summary([done[dataset, model, seed] for seed in seeds])}", flush=True
            )


if __name__ == "__main__":
    typer.run(main)
