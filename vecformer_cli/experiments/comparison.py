"""compare: several models on the same data, seeds and parameter budget."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.splits import fold_count
from vecformer_cli.experiments.contest import Contest
from vecformer_cli.experiments.field import Field
from vecformer_cli.experiments.reporting import write_comparison
from vecformer_cli.experiments.request import choose_data_dir, input_paths, note_if_bundled, user_layers
from vecformer_cli.experiments.settings import Layer
from vecformer_cli.experiments.stages import OnEpoch
from vecformer_cli.experiments.tuning import require_trial_count
from vecformer_cli.files import PathLike
from vecformer_cli.models.budget import parse_budget
from vecformer_cli.training import folders
from vecformer_cli.training.folders import PAGE, Output
from vecformer_cli.training.machine import choose_device
from vecformer_cli.training.result import Comparison
from vecformer_cli.training.study import A_COMPARISON, OPENINGS, Study

DEFAULT_SEEDS, MOST_SEEDS = 3, 1000


def compare(
    *,
    models: str | Iterable[str] | None = None,
    params: str | int | Iterable[str | int] | None = None,
    seeds: int | None = None,
    trials: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    data_dir: PathLike | None = None,
    gpu: int | None = None,
    config: PathLike | None = None,
    flags: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    on_epoch: OnEpoch | None = None,
    **more_settings: Any,
) -> Comparison:
    """Train each of `models` at each budget in `params` on `seeds` seeds, and write the tables and the page.

    With `trials`, each run is first tuned with that many, on its own validation rows.
    The other arguments are those of `finetune`. A setting goes to every model that has it.
    """
    if seeds is not None and not 1 <= seeds <= MOST_SEEDS:
        raise VecformerError(f"--seeds is a count from 1 to {MOST_SEEDS}, not {seeds}.")
    layers = user_layers(config, flags, {**(settings or {}), **more_settings})
    if trials is not None:
        require_trial_count(trials)
    with Output(A_COMPARISON, out, resume=resume, force=force) as output:
        earlier = Study.open(output.earlier) if output.earlier else None
        if earlier:
            layers = [*(Layer(values, "ignore") for values in earlier.layers), *layers]
        if earlier and trials not in (None, earlier.trials):
            raise VecformerError(
                f"The comparison has --trials {earlier.trials}, which cannot change. Leave it out."
            )
        # Resuming only ever adds models and budgets.
        names = [*(earlier.models if earlier else []), *map(str.lower, _listed(models, "--models"))]
        sizes = [*(earlier.budgets if earlier else []), *_budgets(params, layers)]
        budgets = list(dict.fromkeys(sizes or [None]))
        field = Field(layers, list(dict.fromkeys(names)), budgets)
        note_if_bundled(layers)
        data_dir = choose_data_dir(data_dir) or (earlier.data_dir if earlier else None)
        device = choose_device(gpu)
        field.load(data_dir)
        place = {"dataset": field.run.dataset, "split": field.run.split} | field.files()
        study = Study(
            models=field.models,
            budgets=budgets,
            seeds=seeds or (earlier.seeds if earlier else fold_count(field.run.split) or DEFAULT_SEEDS),
            layers=json.loads(json.dumps([*(layer.values for layer in layers), place], default=str)),
            data_dir=data_dir,
            trials=earlier.trials if earlier else trials or 0,
            memory_mb=earlier.memory_mb if earlier else {},
        )
        seconds = field.size_and_time(device)
        study.layers.append(field.settled)
        # A resumed comparison takes up the runs that it finds, if they are what it would train.
        parts = [] if earlier else [Path(name, kind.marker) for name, kind in study.parts()]
        inputs = [config, *input_paths(field.plan(field.standing()[0]).settings.dump())]
        folder = output.begin(
            study.save, [*OPENINGS, PAGE, *parts], inputs, Path(field.data_name).stem, "compare"
        )
        contest = Contest(folder, study, field, device, on_epoch)
        contest.require_own_runs()
        study.save(folder)
        contest.announce(seconds)
        comparison = replace(contest.hold(), out=folders.final(folder))
        write_comparison(comparison, folder)
        study.finished = True
        study.save(folder)
    return comparison


def _listed(values: Any, flag: str) -> list[str]:
    if values is None:
        return []
    parts = str(values).split(",") if isinstance(values, str | int | float) else map(str, values)
    if not (listed := [part.strip() for part in parts if part.strip()]):
        raise VecformerError(f"{flag} is empty. Give values separated by commas, or leave it out.")
    return listed


def _budgets(params: Any, layers: list[Layer]) -> list[int | None]:
    """From the argument or, failing that, from the settings, out of which they are taken."""
    in_settings = [
        layer.values.pop(key) for layer in layers for key in ("params", "run.params") if key in layer.values
    ]
    budgets: list[int | None] = []
    for text in _listed(in_settings[-1] if params is None and in_settings else params, "--params"):
        try:
            budgets.append(parse_budget(text))
        except ValueError as error:
            raise VecformerError(f"Invalid --params '{text}': {error}. Commas separate budgets.") from error
    return budgets
