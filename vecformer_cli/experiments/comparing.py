"""compare."""

from collections.abc import Iterable
from typing import Any

from vecformer_cli.core import VecformerError
from vecformer_cli.experiments.reporting import write_comparison
from vecformer_cli.experiments.request import Table, request_of
from vecformer_cli.experiments.results import Comparison
from vecformer_cli.files import PathLike
from vecformer_cli.settings.budget import parse_budget
from vecformer_cli.studies.comparison import Comparer
from vecformer_cli.studies.comparison_folder import A_COMPARISON
from vecformer_cli.training.folders import Output


def compare(
    *,
    dataset: Any = None,
    nodes: Table = None,
    edges: Table = None,
    features: Any = None,
    label: str | list[str] | None = None,
    split: PathLike | None = None,
    models: str | Iterable[str] | None = None,
    params: str | int | Iterable[str | int] | None = None,
    seeds: int | None = None,
    trials: int | None = None,
    epochs: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    gpu: int | None = None,
    **more: Any,
) -> Comparison:
    """Train each of `models` at each budget in `params` on `seeds` seeds, and say which wins, if any.

    >>> vecformer.compare(dataset="citeseer", models=["gcn", "vecformer"], params="500k").verdict

    With `trials`, each run is first tuned with that many, on its own validation rows. The rest is as for
    `finetune`, and a setting goes to every model that has it.
    """
    request = request_of(locals(), "models", "params", "seeds", "trials")
    # The budgets are no one run's, so they are taken out of the settings.
    stated = [
        layer.values.pop(key)
        for layer in request.layers
        for key in ("params", "run.params")
        if key in layer.values
    ]
    budgets = list(map(_budget, _listed(stated[-1] if params is None and stated else params, "--params")))
    with Output(A_COMPARISON, out, resume=resume, force=force) as output:
        comparer = Comparer(request, output, _listed(models, "--models"), budgets, seeds, trials)
        write_comparison(comparison := comparer.run(), comparer.folder)
        comparer.finish()
    return Comparison(**vars(comparison))


def _listed(values: Any, flag: str) -> list[str]:
    if values is None:
        return []
    parts = str(values).split(",") if isinstance(values, str | int | float) else map(str, values)
    if not (listed := [part.strip().lower() for part in parts if part.strip()]):
        raise VecformerError(f"{flag} is empty. Give values separated by commas, or leave it out.")
    return listed


def _budget(text: str) -> int:
    try:
        return parse_budget(text)
    except ValueError as error:
        raise VecformerError(f"Invalid --params '{text}': {error}. Commas separate budgets.") from error
