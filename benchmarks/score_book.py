"""Trains many runs, one per core, and keeps each one's scores as it finishes, so that a benchmark resumes."""

import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterable, Mapping
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

# Graphs that no preset knows, as a user would give them.
OWN_GRAPHS: dict[str, dict[str, Any]] = {
    "tolokers": {"dataset": Path("tolokers/raw/tolokers.npz"), "monitor": "roc_auc"},
    "github_musae": {
        "nodes": Path("github_musae/musae_git_target.csv"),
        "edges": Path("github_musae/musae_git_edges.csv"),
        "features": Path("github_musae/musae_git_features.json"),
        **{"id": "id", "label": "ml_target", "ignore": "name"},
    },
}
BY_ROC_AUC = {*OWN_GRAPHS, "twitch"}


class Row(NamedTuple):
    """One model on one dataset, over some seeds. A path among the settings lies in the data folder."""

    dataset: str
    model: str
    seeds: Iterable[int]
    settings: Mapping[str, Any] = {}


def _key(dataset: str, model: str, settings: Mapping[str, Any], seed: int) -> str:
    return json.dumps([dataset, model, settings, seed], default=str, sort_keys=True)


def _train(order: tuple[Row, int], data_dir: Path, only_valid: bool, gpu: int | None) -> dict[str, Any]:
    import few_labels

    from vecformer_cli import experiments

    row, seed = order
    settings = {**OWN_GRAPHS.get(row.dataset, {"dataset": row.dataset}), "model": row.model, "seed": seed}
    given: dict[str, Any] = {
        key: data_dir / value if isinstance(value, Path) else value
        for key, value in {**settings, **row.settings}.items()
    }
    metric, start = "roc_auc" if row.dataset in BY_ROC_AUC else "accuracy", time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        if labels := given.pop("labels", None):
            result, test = few_labels.accuracy(given.pop("dataset"), data_dir, labels, folder, given, gpu)
            result.metrics["test"] = {metric: test}
        else:
            result = experiments.finetune(out=folder, data_dir=data_dir, gpu=gpu, flags=given)
    return {
        **{"dataset": row.dataset, "model": row.model, "settings": row.settings, "seed": seed},
        "scores": {
            split: round(100 * scores[metric], 3)
            for split, scores in result.metrics.items()
            if split == "valid" or not only_valid
        },
        **{"params": result.params, "epochs": result.epochs, "seconds": round(time.perf_counter() - start)},
        **({} if gpu is None else {"on_gpu": True}),
    }


class ScoreBook:
    def __init__(self, path: Path) -> None:
        self.path = path
        records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        self._records = {
            _key(each["dataset"], each["model"], each["settings"], each["seed"]): each for each in records
        }

    def scores(self, row: Row) -> list[dict[str, float]]:
        """In %, by seed and split, of the seeds that have finished."""
        found = (self._records.get(_key(row.dataset, row.model, row.settings, seed)) for seed in row.seeds)
        return [record["scores"] for record in found if record]

    def complete(
        self, rows: Iterable[Row], data_dir: Path, *, only_valid: bool = False, gpu: int | None = None
    ) -> None:
        orders = {
            _key(row.dataset, row.model, row.settings, seed): (row, seed)
            for row in rows
            for seed in row.seeds
        }
        waiting = sorted(
            (order for key, order in orders.items() if key not in self._records), key=itemgetter(1)
        )
        os.environ["OMP_NUM_THREADS"] = "1"
        with multiprocessing.get_context("spawn").Pool() as pool:
            for record in pool.imap_unordered(
                partial(_train, data_dir=data_dir.absolute(), only_valid=only_valid, gpu=gpu), waiting
            ):
                self._records[
                    _key(record["dataset"], record["model"], record["settings"], record["seed"])
                ] = record
                with self.path.open("a") as file:
                    print(json.dumps(record, default=str), file=file)
