"""tune."""

from pathlib import Path
from typing import Any

from vecformer_cli.core import VecformerError
from vecformer_cli.experiments.request import Table, request_of
from vecformer_cli.experiments.results import Tuning
from vecformer_cli.files import PathLike
from vecformer_cli.settings.layers import by_name, typed
from vecformer_cli.studies.tuning import folder_of, run_tuning
from vecformer_cli.studies.tuning_folder import A_TUNING
from vecformer_cli.training.folders import Output


def tune(
    *,
    dataset: Any = None,
    nodes: Table = None,
    edges: Table = None,
    features: Any = None,
    label: str | list[str] | None = None,
    split: PathLike | None = None,
    model: str | None = None,
    trials: int | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    gpu: int | None = None,
    **more: Any,
) -> Tuning:
    """Try `trials` settings on the validation rows, and write the best as a TOML file.

    >>> vecformer.finetune(config=vecformer.tune(dataset="citeseer", model="gcn", trials=10))

    `out` is a folder, or the TOML file, which then has the folder beside it. Settings that are given stay
    fixed. The rest is as for `finetune`.
    """
    request = request_of(locals(), "trials")
    if "tensorboard" in by_name(typed(request.layers)):
        raise VecformerError("Trials save no epochs, so tune takes no --tensorboard. Give it to finetune.")
    file = Path(out) if out and Path(out).suffix.lower() == ".toml" else None
    output = Output(A_TUNING, folder_of(file) if file else out, resume=resume, force=force)
    return Tuning(**vars(run_tuning(request, trials, output, file)))
