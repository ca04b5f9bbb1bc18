"""pretrain and finetune."""

import logging
from pathlib import Path
from typing import Any

from vecformer_cli.core import Stage, VecformerError
from vecformer_cli.experiments.predictor import Predictor
from vecformer_cli.experiments.request import Table, request_of
from vecformer_cli.experiments.results import Result
from vecformer_cli.files import PathLike
from vecformer_cli.runs.folder import A_RUN, Run
from vecformer_cli.runs.training import settings_to_resume, train
from vecformer_cli.settings.layers import Layer, typed
from vecformer_cli.settings.request import OnEpoch
from vecformer_cli.settings.resolved import Verb
from vecformer_cli.training.folders import Output, newest_unfinished

log = logging.getLogger(__name__)


def finetune(
    *,
    dataset: Any = None,
    nodes: Table = None,
    edges: Table = None,
    features: Any = None,
    id: str | None = None,
    label: str | list[str] | None = None,
    split: PathLike | None = None,
    model: str | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    split_seed: int | None = None,
    start_from: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    config: PathLike | None = None,
    on_epoch: OnEpoch | None = None,
    **more: Any,
) -> Result:
    """Train a model into the folder `out`, or a new one under runs/, and score it.

    >>> result = vecformer.finetune(nodes=nodes, edges=edges, label="churned")
    >>> result.metrics["test"], result.predict(nodes=later_nodes, edges=later_edges)

    The data is a `dataset` (a name, a path or a PyG graph), or `nodes` and `edges` (paths or DataFrames).
    `start_from` is a pretrained run, whose earlier stages are kept. Any other setting is a keyword too, as
    in `hidden=64, pretrain={"epochs": 50}`.
    """
    if start_from and out and Path(out).resolve() == Path(start_from).resolve():
        raise VecformerError("--from leaves its run as it is, so --out must be another folder.")
    return _train("finetune", locals(), Path(start_from) if start_from else None)


def pretrain(
    *,
    dataset: Any = None,
    nodes: Table = None,
    edges: Table = None,
    features: Any = None,
    id: str | None = None,
    label: str | list[str] | None = None,
    model: str | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    config: PathLike | None = None,
    on_epoch: OnEpoch | None = None,
    **more: Any,
) -> Result:
    """Run every stage of a model but its last: for VecFormer, learn the codebooks, without labels.

    >>> codebooks = vecformer.pretrain(dataset="citeseer", epochs=20)
    >>> vecformer.finetune(start_from=codebooks)

    The arguments are as for `finetune`, but `epochs` and `lr` are stage 1's.
    """
    if more.get("start_from"):
        raise VecformerError("Only finetune can start from another run.")
    return _train("pretrain", locals(), None)


def _train(verb: Verb, arguments: dict[str, Any], source: Path | None) -> Result:
    request = request_of(arguments, "start_from")
    out, resume, force = arguments["out"], arguments["resume"], arguments["force"]
    if verb == "pretrain":
        _aim_at_stage_1(request.layers)
    if resume and not out and not force:
        out = newest_unfinished(A_RUN, lambda path: settings_to_resume(verb, request, Run.open(path), source))
    scores = train(verb, request, Output(A_RUN, out, resume=resume, force=force), source)
    return Result.of(scores, Predictor(scores.run, gpu=request.device.index, data_dir=request.data_dir))


def _aim_at_stage_1(layers: tuple[Layer, ...]) -> None:
    """A config is left as it is: it means the same to every command, and may come from tune."""
    in_call = [layer.values for layer in typed(layers)]
    for name in ("epochs", "lr"):
        if not any(f"pretrain.{name}" in values for values in in_call):
            for values in in_call:
                if name in values:
                    values[f"pretrain.{name}"] = values.pop(name)
    keys = (key for layer in layers for key in layer.values)
    if later := sorted({key for key in keys if key.removeprefix("finetune.") in Stage.model_fields}):
        log.warning(
            "Stage 1 does not use %s, which the run keeps for finetune --from. For stage 1, set pretrain.%s.",
            ", ".join(later),
            later[0].removeprefix("finetune."),
        )
