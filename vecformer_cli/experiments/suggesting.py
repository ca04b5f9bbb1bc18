"""suggest."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vecformer_cli.core import Predictions, VecformerError
from vecformer_cli.datasets.base import Dataset, is_labelled
from vecformer_cli.datasets.encoding import EncodingOptions, FeatureEncoding
from vecformer_cli.datasets.labelling import worth_labelling
from vecformer_cli.datasets.smoothing import centred
from vecformer_cli.datasets.splits import unlabelled_split
from vecformer_cli.datasets.spreading import views
from vecformer_cli.datasets.tabular.features import NodeFeatures
from vecformer_cli.experiments.request import Table, request_of
from vecformer_cli.files import PathLike, require_out_to_force, require_writable
from vecformer_cli.runs.reading import TrainedRun
from vecformer_cli.runs.setup import for_dataset, load_dataset, resolve
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import input_paths
from vecformer_cli.tables import require_table_format, table_kind, write_table

log = logging.getLogger(__name__)

MOST_SUGGESTED = 5000
SUGGESTIONS = table_kind("a table of suggestions", r"id\trank")
# Each row's vector, whether it has a label, and how unsure a model is of it.
Known = tuple[Dataset, np.ndarray, np.ndarray, np.ndarray]


def suggest(
    run: PathLike | None = None,
    *,
    count: int = 20,
    nodes: Table = None,
    edges: Table = None,
    features: Any = None,
    dataset: Any = None,
    label: str | list[str] | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    force: bool = False,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    **more: Any,
) -> pd.DataFrame:
    """The `id` and `rank` of the `count` nodes that are most worth labelling, best first.

    >>> vecformer.suggest(nodes=nodes, edges=edges, count=20)

    Nodes that have a `label` are skipped. With a trained `run`, those that it is unsure of come sooner.
    """
    request, path = request_of(locals(), "run", "count", "seed"), Path(out) if out else None
    if not (1 <= count <= MOST_SUGGESTED and 0 <= seed < 2**32):
        raise VecformerError(f"--count must be from 1 to {MOST_SUGGESTED:,}, and --seed from 0 to 2^32 - 1.")
    trained = TrainedRun(Path(run)) if run else None
    require_out_to_force(path, force)
    if path:
        require_table_format(path)
        inputs = trained.input_paths(request) if trained else input_paths(resolve(request.layers).dump())
        require_writable(path, force, *inputs, kind=SUGGESTIONS)
    data, vectors, has_label, doubt = _by_run(trained, request) if trained else _by_data(request)
    if (left := int((~has_label).sum())) < count:
        if not left:
            raise VecformerError("Every row has a label already, so there is none to suggest.")
        log.warning("Only %d rows have no label.", left)
    rows = worth_labelling(vectors, has_label, doubt, min(count, left), seed)
    ids = rows if data.ids is None else data.ids.take(rows).to_pandas()
    table = pd.DataFrame({"id": ids, "rank": np.arange(len(rows)) + 1})
    if path:
        require_writable(path, force, *inputs, kind=SUGGESTIONS)  # a file may have appeared meanwhile
        write_table(table, path)
    return table


def _by_data(request: Request) -> Known:
    data = load_dataset(settings := resolve(request.layers), request.data_folder(), reads_labels=False)
    for_dataset(settings, data)  # which refuses unknown settings
    if data.task.level != "node" or not data.has_plain_graphs:
        raise VecformerError("Without a run, suggest needs the nodes of one graph. Train a run, and name it.")
    encoding = FeatureEncoding.fit(data, unlabelled_split(data), EncodingOptions(structure="none"))
    return data, views(encoding.apply(data.graph, data)), _has_label(data), np.ones(len(data.graph.y))


def _by_run(trained: TrainedRun, request: Request) -> Known:
    setup = trained.on_every_row(request)
    data, subset = setup.data.dataset, setup.data.subsets["test"]
    if data.task.level == "node":
        vectors = views(subset.graph)
    else:
        vectors = centred(setup.estimator.embed(subset, codes=False).numpy())
    is_trained = trained.run.manifest.command == "finetune"
    doubt = _doubt(setup.predictions("test")) if is_trained else np.ones(len(vectors))
    is_table = isinstance(data.fitted_features, NodeFeatures)
    with_labels = (
        data
        if is_table
        else load_dataset(setup.settings, request.data_folder(trained.run.manifest.data.data_dir))
    )
    was_used = trained.was_fitted_on(setup.data).numpy() & is_trained
    return data, vectors, _has_label(with_labels) | was_used, doubt


def _has_label(data: Dataset) -> np.ndarray:
    if isinstance(data.fitted_features, NodeFeatures):
        return data.fitted_features.has_label()
    has_label = is_labelled(data.graph.y).numpy()
    if has_label.all():
        log.info("Every row of this benchmark has a label, so those that no run has used count as unknown.")
    return has_label & ~has_label.all()


def _doubt(predictions: Predictions) -> np.ndarray:
    """1 less the lead of the likeliest answer. A quantity comes with no such figure."""
    if predictions.task.has_classes:
        first, second = predictions.logits.softmax(1).topk(2).values.T
        return (1 - first + second).numpy()
    if predictions.task.kind == "multilabel":
        return (1 - (2 * predictions.logits.sigmoid() - 1).abs()).mean(1).numpy()
    return np.ones(len(predictions.logits))
