"""load, predict, embed and evaluate: a finished run put to use. `run` is its folder, or a result."""

from typing import Any

import pandas as pd

from vecformer_cli.experiments.predictor import Predictor
from vecformer_cli.experiments.request import Table, keywords_of
from vecformer_cli.experiments.results import Result
from vecformer_cli.files import PathLike
from vecformer_cli.runs.scoring import summarise

_OWN = ("run", "gpu", "data_dir")


def load(run: PathLike, *, gpu: int | None = None, data_dir: PathLike | None = None) -> Predictor:
    """Keep a finished run in memory.

    >>> predictor = vecformer.load("run")
    >>> predictor.predict(nodes=later_nodes, edges=later_edges)
    """
    return Predictor(run, gpu=gpu, data_dir=data_dir)


def predict(
    run: PathLike,
    *,
    nodes: Table = None,
    edges: Table = None,
    features: Any = None,
    dataset: Any = None,
    out: PathLike | None = None,
    force: bool = False,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    **more: Any,
) -> pd.DataFrame:
    """A prediction for every node or graph, as from `Predictor.predict`.

    >>> vecformer.predict("run", nodes="feb_nodes.csv", edges="feb_edges.csv", out="predictions.csv")
    """
    return load(run, gpu=gpu, data_dir=data_dir).predict(**keywords_of(locals(), *_OWN))


def embed(
    run: PathLike,
    *,
    nodes: Table = None,
    edges: Table = None,
    features: Any = None,
    dataset: Any = None,
    codes: bool = False,
    out: PathLike | None = None,
    force: bool = False,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    **more: Any,
) -> pd.DataFrame:
    """A vector or two codes for every node or graph, as from `Predictor.embed`.

    >>> vecformer.embed("run", out="vectors.parquet")
    """
    return load(run, gpu=gpu, data_dir=data_dir).embed(**keywords_of(locals(), *_OWN))


def evaluate(
    run: PathLike,
    *,
    nodes: Table = None,
    edges: Table = None,
    features: Any = None,
    dataset: Any = None,
    split: PathLike | None = None,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    **more: Any,
) -> Result:
    """Score a run on its own data, or on other data with the same columns. Its folder is only read.

    >>> vecformer.evaluate("run", nodes=later_nodes, edges=later_edges).metrics["test"]
    """
    keywords, predictor = keywords_of(locals(), *_OWN), load(run, gpu=gpu, data_dir=data_dir)
    return Result.of(summarise(predictor.trained.run, predictor.set_up(**keywords)), predictor)
