"""Writes format-1.zip from generated data. It must be run with vecformer 0.1.0, in an empty folder."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import vecformer_vcc as vcc
from conftest import generated_arrays
from customers import generated_customers
from screens import generated_screen

from vecformer_cli import experiments
from vecformer_cli.core import Task
from vecformer_cli.datasets.mapped import write_mapped


def interrupt(record, _):
    if record["epoch"] == 2:
        raise KeyboardInterrupt


def make():
    tiny, (nodes, edges), arrays = (
        {"hidden": 4, "epochs": 3},
        generated_customers(60),
        generated_arrays(45, 4),
    )
    tables = {"nodes": nodes, "edges": edges.assign(paid=1 + edges.index % 3), "model": "gcn", **tiny}
    nodes["size"] = np.where(nodes.index == 0, 999999, nodes["spend"])
    np.savez("graph.npz", **arrays)
    write_mapped(
        Path("mapped"),
        Task.of_classes("abc"),
        arrays["node_features"],
        arrays["edges"].T,
        arrays["node_labels"],
    )
    runs = {
        "table": tables | {"label": "churned", "weight": "paid", "label_input": 0.5, "ignore": "size"},
        "quantity": tables | {"label": "size"},
        "npz": {
            "dataset": "graph.npz",
            "codes": 3,
            "tokens": 2,
            "label_input": 0.5,
            "pretrain": {"epochs": 2},
            **tiny,
        },
    }
    for name, settings in runs.items():
        experiments.predict(experiments.finetune(out=name, **settings).run, out=f"{name}.csv")
    with contextlib.suppress(KeyboardInterrupt):
        experiments.finetune(out="unfinished", on_epoch=interrupt, **runs["npz"])
    experiments.compare(dataset="graph.npz", models="mlp,gcn", seeds=1, out="comparison", **tiny)
    Path("comparison/report.html").unlink()
    experiments.tune(dataset="graph.npz", model="gcn", trials=2, out="tuning", **tiny)
    vcc.build_graph(generated_screen(), k=3, components=3, out="genes.h5ad")
    experiments.finetune(dataset="genes.h5ad", model="gcn", out="genes", **tiny)
    vcc.predict("genes", "G1").to_csv("genes.csv", index=False)
    for file in (*Path().rglob("*.json"), *Path().rglob("*.toml"), Path("comparison/results.csv")):
        file.write_text(file.read_text().replace(str(Path.cwd()), "/data"))
    shutil.make_archive(str(Path(__file__).with_name("format-1")), "zip")


if __name__ == "__main__":
    make()
