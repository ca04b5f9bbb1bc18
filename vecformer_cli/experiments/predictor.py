"""A finished run in memory, to be called again and again."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vecformer_cli.experiments import answers
from vecformer_cli.experiments.request import Table, keywords_of, layers_of
from vecformer_cli.files import PathLike, require_out_to_force, require_writable
from vecformer_cli.runs.reading import TrainedRun
from vecformer_cli.runs.setup import Setup
from vecformer_cli.settings.request import Request
from vecformer_cli.training.machine import choose_device


class Predictor:
    """What `vecformer.load` returns. Given data in memory, and no `out`, it touches no file."""

    def __init__(self, run: PathLike, *, gpu: int | None = None, data_dir: PathLike | None = None) -> None:
        self.run, self._device, self._data_dir = Path(run), choose_device(gpu), data_dir
        self.trained = TrainedRun(self.run)

    def __fspath__(self) -> str:
        return str(self.run)

    def __repr__(self) -> str:
        return f"<Predictor of {self.trained.run.manifest.settings['run']['model']}, from {self.run}>"

    def predict(
        self,
        *,
        nodes: Table = None,
        edges: Table = None,
        features: Any = None,
        dataset: Any = None,
        out: PathLike | None = None,
        force: bool = False,
        **more: Any,
    ) -> pd.DataFrame:
        """`id`, `prediction`, `confidence` and `p_<class>` for each node or graph. No label is read.

        >>> vecformer.load("run").predict(nodes=later_nodes, edges=later_edges)

        Without data it is for the run's own. It is also written to `out`, a .csv, .tsv or .parquet file.
        """
        self.trained.require_classifier()
        return self._answer(locals(), "predictions")

    def embed(
        self,
        *,
        nodes: Table = None,
        edges: Table = None,
        features: Any = None,
        dataset: Any = None,
        codes: bool = False,
        out: PathLike | None = None,
        force: bool = False,
        **more: Any,
    ) -> pd.DataFrame:
        """`id` and the vector that the classifier reads; from a run that is only pretrained, the encoder's.

        >>> vecformer.load("run").embed(nodes=nodes, edges=edges, codes=True)

        With `codes`, each node's two codes instead. `out` may also be an .npy file, which has no ids.
        """
        return self._answer(locals(), "codes" if codes else "embeddings")

    def set_up(self, **more: Any) -> Setup:
        """The estimator with the data that `evaluate` would score it on."""
        return self.trained.on_labelled_rows(self._request(more))

    def _request(self, keywords: dict[str, Any]) -> Request:
        return Request(layers_of(keywords), self._device, self._data_dir)

    def _answer(self, arguments: dict[str, Any], what: str) -> pd.DataFrame:
        request = self._request(keywords_of(arguments, "self", "codes", "out", "force"))
        out, force = arguments["out"] and Path(arguments["out"]), arguments["force"]
        require_out_to_force(out, force)
        if out:
            inputs, kind = self.trained.input_paths(request), answers.kind_of(out, what)
            require_writable(out, force, *inputs, kind=kind)
        setup = self.trained.on_every_row(request)
        if what == "predictions":
            table = answers.of_predictions(setup.predictions("test"))
        else:
            vectors = setup.estimator.embed(setup.data.subsets["test"], codes=what == "codes")
            table = answers.of_vectors(vectors, what)
        ids = setup.data.dataset.ids
        table.insert(0, "id", np.arange(len(table)) if ids is None else ids.to_pandas())
        if out:
            require_writable(out, force, *inputs, kind=kind)  # a file may have appeared meanwhile
            answers.write(table, out)
        return table
