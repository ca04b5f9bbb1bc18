"""tune: searches a model's settings with Optuna. It reads no test label."""

import json
import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vecformer_cli.core import VecformerError
from vecformer_cli.experiments.assembly import assemble
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import (
    Request,
    choose_data_dir,
    input_paths,
    note_if_bundled,
    user_layers,
)
from vecformer_cli.experiments.settings import Layer
from vecformer_cli.experiments.stages import OnEpoch
from vecformer_cli.files import DRAFT, FileKind, PathLike, require_room, require_writable, write_bytes
from vecformer_cli.training import folders, team
from vecformer_cli.training.folders import Output
from vecformer_cli.training.machine import choose_device
from vecformer_cli.training.result import Tuning
from vecformer_cli.training.trials import A_TUNING, BEST, Search, Trial, has_written

if TYPE_CHECKING:
    from vecformer_cli.experiments.trials import Trials

log = logging.getLogger(__name__)

DEFAULT_TRIALS, MOST_TRIALS = 20, 10_000


def require_trial_count(trials: int) -> None:
    if not 1 <= trials <= MOST_TRIALS:
        raise VecformerError(f"--trials is a count from 1 to {MOST_TRIALS:,}, not {trials}.")


def tune(
    *,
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
) -> Tuning:
    """Try `trials` settings in all, and write the best as a TOML file. The rest is as for `finetune`.

    `out` is a folder, or the TOML file, which then has the folder beside it. Given settings stay fixed.
    """
    layers = user_layers(config, flags, {**(settings or {}), **more_settings})
    if any(key.removeprefix("run.") == "tensorboard" for layer in layers[-2:] for key in layer.values):
        raise VecformerError("Trials save no epochs, so tune takes no --tensorboard. Give it to finetune.")
    file = Path(out) if out and Path(out).suffix.lower() == ".toml" else None
    with Output(A_TUNING, _folder_of(file) if file else out, resume=resume, force=force) as output:
        earlier = Search.open(output.earlier) if output.earlier else None
        if file:
            _require_writable(file, force or earlier is not None, config)
        if earlier:
            layers = [*(Layer(values, "ignore") for values in earlier.layers), *layers]
        trials = (earlier.trials if earlier else DEFAULT_TRIALS) if trials is None else trials
        require_trial_count(trials)
        if earlier and trials < min(len(earlier.ended), earlier.trials):
            raise VecformerError(
                f"{len(earlier.ended)} trials have ended already. Raise --trials, or leave it out."
            )
        note_if_bundled(layers)
        data_dir = data_dir or (earlier.data_dir if earlier else None)
        request = Request(
            "finetune", layers, data_dir, choose_device(gpu), on_epoch, processes=team.size(), config=config
        )
        return _tune(request, trials, output, file)


def _folder_of(file: Path) -> Path:
    return file.with_name(f"{file.stem}-tuning")


def _require_writable(file: Path, force: bool, config: PathLike | None) -> None:
    tunings = _folder_of(file), _folder_of(file) / DRAFT
    kind = FileKind(
        f"the settings of {tunings[0]}", lambda _: any(has_written(folder, file) for folder in tunings)
    )
    require_writable(file, force, config, kind=kind)


def run_trials(request: Request, trials: int, folder: Path) -> Tuning:
    """Continues the trials that `folder` has."""
    with Output(A_TUNING, folder, resume=True) as output:
        return _tune(request, trials, output, None)


def _tune(request: Request, trials: int, output: Output, file: Path | None) -> Tuning:
    from vecformer_cli.experiments.trials import Trials  # Optuna is slow to import

    plan, data_dir = Plan.for_training(request.layers, "finetune"), choose_data_dir(request.data_dir)
    dataset = plan.load_dataset(data_dir)
    plan.settings.check_all_used(plan.model_name)
    search = Search(
        layers=[_given_settings(request, plan)],
        settings=plan.settings.dump(),
        fingerprint=dataset.fingerprint(),
        data_dir=data_dir,
        trials=trials,
    )
    runner = Trials(request, plan, dataset)
    # A fault here is no trial's.
    assemble(Plan.for_training(request.layers, "finetune"), dataset, request.device)
    if output.earlier:
        _require_same(earlier := Search.open(output.earlier), search, plan, output.earlier)
        search.continue_from(earlier)
    inputs = [request.config, *input_paths(search.settings)]
    folder = output.begin(search.save, [BEST], inputs, Path(plan.data_name).stem, plan.model_name, "tune")
    search.save(folder)
    try:
        best = _search(runner, search, folder)
    except KeyboardInterrupt:
        command = request.resume_command or folders.resume_command("tune", file or folder)
        log.warning("Interrupted. Continue with: %s", command)
        raise
    require_room(folder, A_TUNING, [BEST])  # again, as the trials may have taken days
    if file:
        _require_writable(file, True, request.config)
    for path in filter(None, (folder / BEST, file)):
        write_bytes(path, search.config(best).encode())
    search.finished = True
    search.save(folder)
    place, records = folders.final(folder), [trial.model_dump(exclude={"curve"}) for trial in search.ended]
    return Tuning(
        place,
        file or place / BEST,
        runner.metric,
        best.valid or 0,
        best.settings,
        records,
        **runner.caveats(best),
    )


def _search(runner: "Trials", search: Search, folder: Path) -> Trial:
    """Runs the trials that are missing, one in each process at a time. Returns the best."""
    count, processes = search.trials if runner.space else 1, runner.request.processes
    if count < search.trials:
        log.warning("Every setting that tune varies is given, so there is one trial, whatever --trials says.")
    while (done := len(search.ended)) < count:
        work = partial(runner.run, list(search.ended))
        numbers = range(done + 1, min(done + processes, count) + 1)
        for trial in team.spread(work, numbers) if processes > 1 else map(work, numbers):
            search.ended.append(trial)
            tried = ", ".join(f"{name} {value}" for name, value in trial.settings.items()) or "the defaults"
            outcome = (
                trial.error
                or f"valid {runner.metric} {trial.valid:.4f}{', pruned' * (trial.state == 'pruned')}"
            )
            log.info(
                "%s, trial %d of %d (%s): %s", runner.plan.model_name, trial.number, count, tried, outcome
            )
        search.save(folder)
    if not (complete := [trial for trial in search.ended if trial.state == "complete"]):
        raise VecformerError(f"No trial finished. {search.ended[0].error}")
    return (max if runner.higher_is_better else min)(complete, key=lambda trial: trial.valid or 0)


def _given_settings(request: Request, plan: Plan) -> dict[str, Any]:
    """The user's that apply, with whole paths."""
    given = {
        key: value
        for layer in request.layers
        for key, value in layer.values.items()
        if key in plan.settings.known_keys
    }
    places = {"dataset": plan.run.dataset, "split": plan.run.split, "model": plan.run.model, **plan.files}
    given = {
        key: value
        for key, value in given.items()
        if key.removeprefix("run.").removeprefix("dataset.") not in places
    }
    return json.loads(
        json.dumps({key: value for key, value in (given | places).items() if value is not None}, default=str)
    )


def _require_same(earlier: Search, search: Search, plan: Plan, folder: Path) -> None:
    faults = list(plan.changes_from(earlier.settings).values())
    faults += ["the data differs"] * (earlier.fingerprint != search.fingerprint)
    if faults:
        raise VecformerError(
            f"{folder} resumes only with its own settings and data: {'; '.join(faults)}. Start anew."
        )
