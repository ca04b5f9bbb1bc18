"""What VecFormer's structural inputs cost: to compute on generated graphs, and in each epoch.

python benchmarks/structure_speed.py --data-dir DIR
"""

import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from epoch_speed import VECFORMER, in_python
from generated_graph import main as generate
from measure import PAPERS, RESULTS, machine

from vecformer_cli.datasets.adjacency import adjacency_of
from vecformer_cli.datasets.base import find_loader
from vecformer_cli.datasets.position import position
from vecformer_cli.datasets.smoothing import reduced, smoothed
from vecformer_cli.datasets.structure import roles

OURS = {"structure": "all", "feature_target": "smoothed", "cosine_attention": True, "residual_dropout": False}
NODES = (2449, 24_490, 244_903)  # the first only loads the kernels


def inputs(nodes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        generate(path := Path(folder, "graph"), nodes)
        loader = find_loader(str(path))
        graph = loader(str(path), loader.options_class(), None).load(0).graph
        record: dict[str, float] = {"nodes": nodes, "edges": graph.num_edges // 2}
        for name, compute in {
            "roles": lambda: roles(adjacency_of(graph)),
            "position": lambda: position(adjacency_of(graph)),
            "smoothed": lambda: smoothed(reduced(graph.x), adjacency_of(graph)),
        }.items():
            start = time.perf_counter()
            compute()
            record[name] = round(time.perf_counter() - start, 2)
    return record


def epoch_ratios(name: str, data_dir: Path) -> dict[str, float]:
    """By stage: an epoch with the inputs and cosine attention over one without, at equal sizes."""
    sizes: dict[str, Any] = VECFORMER | {"epochs": 6, "pretrain.epochs": 5}
    pairs = [
        [in_python(name, data_dir, None, **sizes | each)[0].stages for each in (OURS, PAPERS)]
        for _ in range(2)
    ]
    return {
        stage: round(
            statistics.mean(
                ours[stage]["seconds_per_epoch"] / plain[stage]["seconds_per_epoch"] for ours, plain in pairs
            ),
            2,
        )
        for stage in pairs[0][0]
    }


def main(data_dir: Annotated[Path, typer.Option()]) -> None:
    record: dict[str, Any] = {"machine": machine()}
    record["epochs"] = {name: epoch_ratios(name, data_dir) for name in ("photo", "cs")}
    print(record, flush=True)
    record["inputs"] = [inputs(nodes) for nodes in NODES][1:]
    (RESULTS / "structure_speed.json").write_text(json.dumps(record, indent=1) + "\n")
    print(record)


if __name__ == "__main__":
    typer.run(main)
