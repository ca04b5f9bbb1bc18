"""Graphs in tables: how reading grows with the rows, beside pandas, and github_musae from its raw files.

python benchmarks/tables_speed.py --data-dir DIR
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
import typer
from measure import PLAIN, RESULTS, finetune, machine

from vecformer_cli.datasets.encoding import EncodingOptions, FeatureEncoding
from vecformer_cli.datasets.tabular.loader import Tables
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.tables import write_table

EDGES_PER_NODE = 20


def generate(edges: int, folder: Path) -> TableOptions:
    random, count = np.random.default_rng(0), edges // EDGES_PER_NODE
    ids = pa.array([f"user-{number:x}" for number in random.choice(2**40, count, replace=False)])
    columns = {"spend": random.lognormal(size=count).round(2), "plan": random.choice(["a", "b", "c"], count)}
    write_table(
        pd.DataFrame({"id": ids, **columns, "label": random.choice(["no", "yes"], count)}),
        folder / "nodes.csv",
    )
    ends = {end: pd.arrays.ArrowExtensionArray(ids.take(random.integers(count, size=edges))) for end in "ab"}
    write_table(pd.DataFrame(ends), folder / "edges.csv")
    return TableOptions(nodes=folder / "nodes.csv", edges=folder / "edges.csv", id="id", label=("label",))


def with_pandas(options: TableOptions) -> int:
    """The same graph, as a script would read it."""
    ids, edges = pd.Index(pd.read_csv(options.nodes)["id"]), pd.read_csv(options.edges)
    source, target = (ids.get_indexer(edges[end]) for end in "ab")
    links = sp.csr_array((source != target, (source, target)), (len(ids), len(ids)))
    return (links + links.T).count_nonzero()


def time_reading(edges: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        options, times = generate(edges, Path(folder)), [time.perf_counter()]
        dataset = Tables("tables", options, None).load(0)
        times.append(time.perf_counter())
        FeatureEncoding.fit(dataset, dataset.splits["stratified"], EncodingOptions())
        times.append(time.perf_counter())
        assert with_pandas(options) == dataset.graph.num_edges
        times.append(time.perf_counter())
    return {"edges": edges} | dict(
        zip(("read", "fit_columns", "pandas"), np.diff(times).round(2).tolist(), strict=True)
    )


def main(data_dir: Annotated[Path, typer.Option(help="A folder that holds github_musae.")]) -> None:
    files = {"nodes": "target.csv", "edges": "edges.csv", "features": "features.json"}
    flags = [
        word
        for flag, end in files.items()
        for word in (f"--{flag}", data_dir / f"github_musae/musae_git_{end}")
    ]
    # First, as a child's peak memory counts from that of this process.
    result = finetune(*flags, *PLAIN, "--id", "id", "--label", "ml_target")
    kept = {key: result[key] for key in ("wall_seconds", "peak_mb", "stages")} | {
        "test": result["metrics"]["test"]
    }
    time_reading(20_000)  # imports what is imported on first use
    record = {
        "machine": machine(),
        "github_musae": kept,
        "reading": list(map(time_reading, (2_000_000, 20_000_000))),
    }
    (RESULTS / "tables_speed.json").write_text(json.dumps(record, indent=2) + "\n")
    print(json.dumps(record))


if __name__ == "__main__":
    typer.run(main)
