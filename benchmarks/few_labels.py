"""A benchmark as a user with few labels holds it: tables with the other labels blank. Part of scores.py."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import vecformer
from vecformer_cli.datasets.base import find_loader
from vecformer_cli.datasets.graphs import to_scipy


def accuracy(
    name: str, data_dir: Path, labels: str, out: str, flags: dict[str, Any], gpu: int | None
) -> tuple[Any, float]:
    """On all unlabelled nodes. `labels` is as in "5 a class" or "14 suggested"."""
    loader, seed, (count, how) = find_loader(name), flags["seed"], labels.split(" ", 1)
    graph = loader(name, loader.options_class(), data_dir).load(0).graph
    truth, ids = graph.y.numpy(), np.arange(len(graph.y))
    tables: dict[str, Any] = {
        "nodes": pd.DataFrame({"id": ids}),
        "edges": pd.DataFrame(graph.edge_index.T.numpy(), columns=["source", "target"]),
        "features": to_scipy(graph.x) if graph.x.is_sparse_csr else graph.x.numpy(),
    }
    order = np.random.default_rng(seed).permutation(ids)
    if how == "suggested":
        rows = vecformer.suggest(**tables, count=int(count), seed=seed)["id"].to_numpy(int)
    else:
        rows = np.concatenate([order[truth[order] == each][: int(count)] for each in np.unique(truth)])
    names = pd.Series(truth).map("class {}".format)
    tables["nodes"]["label"] = names.where(np.isin(ids, rows))
    result = vecformer.finetune(**tables, label="label", out=out, gpu=gpu, flags=flags)
    return result, float((result.predict()["prediction"] == names).drop(rows).mean())
