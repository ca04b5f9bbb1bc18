"""Writes a generated graph, by default of Amazon2m's size, as a folder that --dataset opens.

python benchmarks/generated_graph.py FOLDER [--nodes N]
"""

import json
from pathlib import Path

import numpy as np
import typer

from vecformer_cli.core import Task
from vecformer_cli.datasets.mapped import write_mapped

NODES, EDGES, FEATURES, CLASSES = 2_449_029, 61_859_140, 100, 47
MOST_DEGREE, WITHIN_CLASS = 17_000, 0.8


def main(folder: Path, nodes: int = NODES) -> None:
    """Degrees are log-normal, with Amazon2m's mean at any size. Features and edges tell of the class."""
    random, edges = np.random.default_rng(0), EDGES * nodes // NODES
    y = random.choice(CLASSES, nodes, p=(shares := 1 / np.arange(1, CLASSES + 1)) / shares.sum())
    x = random.standard_normal((nodes, FEATURES), np.float32)
    x += random.normal(0, 0.12, (CLASSES, FEATURES)).astype(np.float32)[y]
    stubs_per_node = np.ceil(random.lognormal(3.2, 1.2, nodes)).clip(max=MOST_DEGREE).astype(int)
    by_class = y.argsort().astype(np.int32)
    stubs = by_class.repeat(stubs_per_node[by_class])
    sizes = np.bincount(y, stubs_per_node, CLASSES).astype(int)
    ends = np.empty((2, edges), np.int32)
    for block in np.array_split(ends, 64, 1):
        block[:] = stubs[random.integers(len(stubs), size=block.shape)]
        own, within = y[block[0]], random.random(block.shape[1]) < WITHIN_CLASS
        block[1, within] = stubs[(sizes.cumsum() - sizes)[own] + random.integers(sizes[own])][within]
    write_mapped(folder, Task.of_classes(range(CLASSES)), x, ends, y)
    print(json.dumps({"nodes": nodes, "edges": edges}))


if __name__ == "__main__":
    typer.run(main)
