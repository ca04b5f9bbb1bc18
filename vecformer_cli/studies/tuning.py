"""Runs the trials that a tuning's folder lacks, and writes the best settings."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vecformer_cli.core import VecformerError
from vecformer_cli.estimators.architecture import name_of
from vecformer_cli.files import DRAFT, FileKind, PathLike, require_room, require_writable, write_bytes
from vecformer_cli.runs.results import Tuning
from vecformer_cli.settings.layers import Layer
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import Settings, input_paths
from vecformer_cli.studies.tuning_folder import A_TUNING, BEST, Search, Trial, has_written
from vecformer_cli.training import folders, team
from vecformer_cli.training.folders import Output

if TYPE_CHECKING:
    from vecformer_cli.studies.trials import Trials

log = logging.getLogger(__name__)

DEFAULT_TRIALS, MOST_TRIALS = 20, 10_000


def require_trial_count(trials: int) -> None:
    if not 1 <= trials <= MOST_TRIALS:
        raise VecformerError(f"--trials is a count from 1 to {MOST_TRIALS:,}, not {trials}.")


def folder_of(file: Path) -> Path:
    return file.with_name(f"{file.stem}-tuning")


def _require_writable(file: Path, force: bool, config: PathLike | None) -> None:
    tunings = folder_of(file), folder_of(file) / DRAFT
    kind = FileKind(
        f"the settings of {tunings[0]}", lambda _: any(has_written(folder, file) for folder in tunings)
    )
    require_writable(file, force, config, kind=kind)


def run_tuning(request: Request, trials: int | None, output: Output, file: Path | None = None) -> Tuning:
    """`file` gets a copy of the best settings."""
    from vecformer_cli.studies.trials import Trials  # Optuna is slow to import

    with output:
        earlier = Search.open(output.earlier) if output.earlier else None
        if file:
            _require_writable(file, output.force or earlier is not None, request.config)
        require_trial_count(
            trials := (earlier.trials if earlier else DEFAULT_TRIALS) if trials is None else trials
        )
        if earlier and trials < min(len(earlier.ended), earlier.trials):
            raise VecformerError(
                f"{len(earlier.ended)} trials have ended already. Raise --trials, or leave it out."
            )
        data_dir = request.data_folder(earlier.data_dir if earlier else None)
        request_in_full = request.on_top_of(*map(Layer, earlier.layers if earlier else ()))
        runner = Trials(request_in_full, data_dir, earlier.earlier_defaults if earlier else {})
        settings, fingerprint = runner.settings, runner.data.dataset.fingerprint()
        search = Search(
            layers=[_given(settings)],
            settings=settings.dump(),
            fingerprint=fingerprint,
            data_dir=data_dir,
            trials=trials,
        )
        if earlier and output.earlier:
            settings.require_same(earlier.settings, output.earlier)
            if earlier.fingerprint != fingerprint:
                raise VecformerError(
                    f"{output.earlier} resumes only with its own data, and the data differs. Start anew."
                )
            search.continue_from(earlier)
        inputs = [request.config, *input_paths(search.settings)]
        folder = output.begin(
            search.save, [BEST], inputs, Path(settings.data_name).stem, name_of(settings), "tune"
        )
        search.save(folder)
        try:
            best = _search(runner, search, folder)
        except KeyboardInterrupt:
            log.warning(
                "Interrupted. Continue with: %s",
                request.resume_command or folders.resume_command("tune", file or folder),
            )
            raise
        require_room(folder, A_TUNING, [BEST])  # again, as the trials may have taken days
        if file:
            _require_writable(file, True, request.config)
        for path in filter(None, (folder / BEST, file)):
            write_bytes(path, search.config(best).encode())
        search.finished = True
        search.save(folder)
    place, records = folders.final(folder), [trial.model_dump(exclude={"curve"}) for trial in search.ended]
    positive = runner.data.task.positive_class
    return Tuning(
        place,
        file or place / BEST,
        runner.metric,
        best.valid or 0,
        best.settings,
        records,
        positive,
        runner.notes(best),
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
                "%s, trial %d of %d (%s): %s", name_of(runner.settings), trial.number, count, tried, outcome
            )
        search.save(folder)
    if not (complete := [trial for trial in search.ended if trial.state == "complete"]):
        raise VecformerError(f"No trial finished. {search.ended[0].error}")
    return (max if runner.higher_is_better else min)(complete, key=lambda trial: trial.valid or 0)


def _given(settings: Settings) -> dict[str, Any]:
    """The user's that apply, with whole paths."""
    places = {
        "dataset": settings.run.dataset,
        "split": settings.run.split,
        "model": settings.run.model,
        **settings.files,
    }
    given = {
        key: value
        for layer in settings.given
        if layer.origin != "default"
        for key, value in layer.values.items()
        if key in settings.keys and key.removeprefix("run.").removeprefix("dataset.") not in places
    }
    return json.loads(
        json.dumps({key: value for key, value in (given | places).items() if value is not None}, default=str)
    )
