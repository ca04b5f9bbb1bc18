"""Training in batches, through the command line. Finished parts are kept, so it resumes.

python benchmarks/large_graphs.py amazon2m-size|growth
python benchmarks/large_graphs.py sampled-accuracy --data-dir DIR
"""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import typer
from measure import PLAIN, RESULTS, REUSE_MEMORY, finetune, machine, run_python

HERE, OUT = Path(__file__).parent, RESULTS / "large_graphs.jsonl"
WIDTH, BATCH_SIZE = 256, 100_000

app = typer.Typer()
vecformer = partial(run_python, "-m", "vecformer_cli", own_memory=True)


def record(name: str, measure: Callable[[], dict[str, Any]]) -> None:
    if not (OUT.exists() and any(json.loads(line)["name"] == name for line in OUT.read_text().splitlines())):
        line = json.dumps({"name": name, **measure(), "machine": machine()})
        with OUT.open("a") as file:
            print(line, file=file)
        print(line, flush=True)


def costs(result: dict[str, Any]) -> dict[str, Any]:
    stages = {name: round(stage["seconds_per_epoch"], 2) for name, stage in result.get("stages", {}).items()}
    return stages | {key: result[key] for key in ("wall_seconds", "own_mb")}


@app.command()
def amazon2m_size(batching: str = "partitions,sampled") -> None:
    """An epoch of each stage of VecFormer, and a prediction for every node."""
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "graph")
        made = run_python(HERE / "generated_graph.py", graph, own_memory=True)
        record("amazon2m-size generated and converted", lambda: made)

        def train_and_predict(way: str) -> dict[str, Any]:
            run, flags = Path(folder, way), ("--batching", way, "--pretrain-epochs", 1, "--epochs", 1)
            trained = vecformer("finetune", "--dataset", graph, *flags, *PLAIN, "--out", run, "--json")
            predicted = vecformer("predict", run, "--out", run / "predictions.parquet", "--json")
            return {
                "finetune": costs(trained),
                "test": trained["metrics"]["test"],
                "predict": costs(predicted),
            }

        for way in batching.split(","):
            record(f"amazon2m-size {way}", partial(train_and_predict, way))


@app.command()
def growth() -> None:
    """Figure 4 of the VecFormer paper."""

    def side_by_side(nodes: int) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            run_python(HERE / "generated_graph.py", graph := Path(folder, "graph"), "--nodes", nodes)
            flags = (
                "--hidden",
                WIDTH,
                "--batching",
                "partitions",
                "--batch-size",
                BATCH_SIZE,
                "--pretrain-epochs",
                0,
                "--epochs",
                3,
            )
            ours = vecformer(
                "finetune",
                "--dataset",
                graph,
                *flags,
                *PLAIN,
                "--set",
                "monitor=none",
                "--out",
                Path(folder, "run"),
                "--json",
            )
            peer = run_python(HERE / "stock_sgformer.py", graph, WIDTH, BATCH_SIZE, environment=REUSE_MEMORY)
        seconds = {"vecformer": ours["seconds_per_epoch"], "sgformer": peer["seconds_per_epoch"]}
        seconds["ratio"] = seconds["sgformer"] / seconds["vecformer"]
        return {key: round(value, 2) for key, value in seconds.items()} | {
            key: ours[key] for key in ("own_mb", "peak_mb")
        }

    for nodes in range(100_000, 600_001, 100_000):
        record(f"growth {nodes}", partial(side_by_side, nodes))


@app.command()
def sampled_accuracy(data_dir: Path = typer.Option(), seeds: int = 3) -> None:  # noqa: B008
    """github_musae, whole and sampled."""
    files = {"nodes": "target.csv", "edges": "edges.csv", "features": "features.json"}
    flags = [
        word
        for flag, end in files.items()
        for word in (f"--{flag}", data_dir / f"github_musae/musae_git_{end}")
    ]

    def scores(way: str, seed: int) -> dict[str, Any]:
        result = finetune(
            *flags, *PLAIN, "--id", "id", "--label", "ml_target", "--batching", way, "--seed", seed
        )
        return {key: result[key] for key in ("metrics", "epochs")}

    for seed in range(seeds):
        for way in ("sampled", "whole"):
            record(f"github_musae {way} seed {seed}", partial(scores, way, seed))


if __name__ == "__main__":
    app()
