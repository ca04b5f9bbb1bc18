"""A finished run in memory, to be called again and again."""

from itertools import chain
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
from vecformer_cli.settings.resolved import input_paths
from vecformer_cli.training.machine import choose_device


class Predictor:
    """What `vecformer.load` returns. Given data in memory, and no `out`, it touches no file."""

    def __init__(self, run: PathLike, *, gpu: int | None = None, data_dir: PathLike | None = None) -> None:
        self.run, self._device, self._data_dir = Path(run), choose_device(gpu), data_dir
        self._trained = TrainedRun(self.run)

    def __fspath__(self) -> str:
        return str(self.run)

    def __repr__(self) -> str:
        return f"<Predictor of {self._trained.run.manifest.settings['run']['model']}, from {self.run}>"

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
        self._trained.require_classifier()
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
        request = self._request(locals())
        return self._trained.on_labelled_rows(self._trained.settings_for(request), request)

    def _request(self, arguments: dict[str, Any]) -> Request:
        layers = layers_of(keywords_of(arguments, "self", "codes", "out", "force"))
        return Request(layers, self._device, self._data_dir)

    def _answer(self, arguments: dict[str, Any], what: str) -> pd.DataFrame:
        trained, request, out = (
            self._trained,
            self._request(arguments),
            arguments["out"] and Path(arguments["out"]),
        )
        settings = trained.settings_for(request)

        def check_out() -> None:
            require_out_to_force(out, arguments["force"])
            if out:
                inputs = chain(
                    *map(input_paths, (settings.dump(), trained.run.manifest.settings)),
                    trained.run.saved_data().values(),
                )
                require_writable(out, arguments["force"], *inputs, kind=answers.kind_of(out, what))

        check_out()
        setup = trained.on_every_row(settings, request)
        if what == "predictions":
            table = answers.of_predictions(setup.predictions("test"))
        else:
            table = answers.of_vectors(
                setup.estimator.embed(setup.data.subsets["test"], codes=what == "codes"), what
            )
        ids = setup.data.dataset.ids
        table.insert(0, "id", np.arange(len(table)) if ids is None else ids.to_pandas())
        if out:
            check_out()  # a file may have appeared meanwhile
            answers.write(table, out)
        return table
