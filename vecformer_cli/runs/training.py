"""Trains one run into its folder: anew, from a pretrained run, or from where it was broken off."""

import logging
from dataclasses import replace
from pathlib import Path

from vecformer_cli.core import VecformerError, shell_word
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.datasets.in_memory import InMemory
from vecformer_cli.estimators import architecture
from vecformer_cli.estimators.base import Context
from vecformer_cli.runs.attention import describe_attention
from vecformer_cli.runs.epoch_log import epoch_log, require_tensorboard
from vecformer_cli.runs.folder import CALIBRATION, DATA, DataSummary, Manifest, Run
from vecformer_cli.runs.pretrained import set_up_from
from vecformer_cli.runs.results import Result
from vecformer_cli.runs.scoring import summarise
from vecformer_cli.runs.setup import Setup, encode, for_dataset, load_dataset, resolve, sparing_no_label
from vecformer_cli.runs.torchrun import together
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import Settings, Verb, input_paths
from vecformer_cli.training import folders
from vecformer_cli.training.calibration import UNCALIBRATED, calibrate
from vecformer_cli.training.folders import Output
from vecformer_cli.training.loop import NotFiniteError, reseed

log = logging.getLogger(__name__)


def train(verb: Verb, request: Request, output: Output, source: Path | None = None) -> Result:
    """`source` is the pretrained run to start from."""
    with output:
        if output.earlier:
            setup = _resume(verb, request, output, run := Run.open(output.earlier), source)
        else:
            run, setup = _start(verb, request, output, source)
        try:
            return _fit_and_score(run, setup, request)
        except KeyboardInterrupt:
            log.warning("Interrupted. Continue with: %s", request.resume_command or run.resume_command)
            raise


def _start(verb: Verb, request: Request, output: Output, source: Path | None) -> tuple[Run, Setup]:
    """Everything is checked before anything is written."""
    parent = Run.open(source) if source else None
    data_dir = request.data_folder(parent.manifest.data.data_dir if parent else None)
    if parent:
        setup = set_up_from(parent, request, data_dir)
    else:
        dataset = load_dataset(settings := resolve(request.layers, verb), data_dir)
        settings = sparing_no_label(for_dataset(settings, dataset), dataset)
        setup = Setup.of(settings, encode(settings, dataset), request)
    settings = setup.settings
    if settings.run.tensorboard:
        require_tensorboard()
    # Saved, so that the run can resume and predict. A comparison's many runs would each hold a copy.
    in_memory = {
        DATA.format(name): given
        for name, given in settings.files.items()
        if isinstance(given, InMemory) and not request.resume_command
    }
    manifest = Manifest(
        command=verb,
        stages=list(architecture.stages_of(settings)),
        settings=settings.dump(),
        data=DataSummary.of(setup.data, data_dir),
        started_from=str(source.resolve()) if source else None,
        given_files=[stem + given.ending for stem, given in in_memory.items()],
        estimator_files=list(setup.estimator.files),
    )

    def create(folder: Path) -> None:
        for stem, given in in_memory.items():
            given.save(folder / stem)
        if parent:
            setup.estimator.save(folder)
        Run(folder, manifest).create(setup.data)

    inputs = [request.config, source and source / folders.MANIFEST, *input_paths(manifest.settings)]
    words = Path(settings.data_name).stem, architecture.name_of(settings), "pretrain" * (verb == "pretrain")
    names = [*manifest.file_names, *(manifest.given_files or ())]
    return Run(output.begin(create, names, inputs, *words), manifest), setup


def settings_to_resume(verb: Verb, request: Request, run: Run, source: Path | None) -> Settings:
    if run.manifest.command != verb:
        raise VecformerError(
            f"{run.path} is a {run.manifest.command} run. Continue it with: {run.resume_command}"
        )
    if source and str(source.resolve()) != run.manifest.started_from:
        raise VecformerError(
            f"The run {run.path} was not started from {source}. Leave out --from to resume it."
        )
    settings = resolve([run.stored_settings(), *request.layers], verb)
    settings.require_same(run.manifest.settings, run.path)
    return settings


def _resume(verb: Verb, request: Request, output: Output, run: Run, source: Path | None) -> Setup:
    settings, before = settings_to_resume(verb, request, run, source), run.manifest.data
    dataset = load_dataset(settings, request.data_folder(before.data_dir), before.task)
    settings = for_dataset(settings, dataset)
    settings.require_same(run.manifest.settings, run.path)  # now with those of the dataset
    run.require_same_data(dataset)
    output.begin(lambda _: None, [], [request.config, *input_paths(settings.dump())])
    setup = Setup.of(settings, EncodedData(dataset, run.split(), run.encoding()), request)
    if run.manifest.stages or (run.path / CALIBRATION).exists():
        run.load_into(setup.estimator, settings)
    return setup


def _fit_and_score(run: Run, setup: Setup, request: Request) -> Result:
    settings, estimator, subsets = setup.settings, setup.estimator, setup.data.subsets
    log.info(
        "%s: %s on %s (%s nodes, %s features): %s%s",
        run.path,
        architecture.name_of(settings),
        settings.data_name,
        *(f"{size:,}" for size in subsets["train"].graph.x.shape),
        estimator,
        f", {request.processes} processes" * (request.processes > 1),
    )
    if not (run.path / CALIBRATION).exists() or run.manifest.stages:
        reseed(settings.run.seed, "fit")
        try:
            with epoch_log(run, estimator.histories, request.on_epoch) as on_epoch:
                context = Context(run.path, on_epoch, together(run, setup, request))
                estimator.fit(subsets["train"], subsets["valid"], context)
        except NotFiniteError as error:
            raise _diverged(run, setup) from error
        estimator.save(run.path)
    if settings.verb == "finetune":
        if not (run.path / CALIBRATION).exists():
            method = settings["predictions"].calibration
            is_validated = len(subsets["valid"].rows)
            run.write_calibration(
                calibrate(setup.predictions("valid"), method) if is_validated else UNCALIBRATED
            )
        setup.calibration = run.calibration()
        if attention := describe_attention(setup):
            run.write_attention(attention)
    run.write_result(result := replace(summarise(run, setup), run=folders.final(run.path)))
    return result


def _diverged(run: Run, setup: Setup) -> VecformerError:
    *earlier, (stage, history) = setup.estimator.histories.items()
    can_keep = any(records for _, records in earlier) and stage not in run.pretraining_stages
    rate = "--lr" if stage == run.manifest.stages[-1] else f"--set {stage}.lr"
    return VecformerError(
        f"Training diverged: the loss turned NaN or infinite in epoch {len(history) + 1} of {stage}. What "
        f"{run.path} had saved is intact. Start a new run{f' --from {shell_word(run.path)}' * can_keep} with "
        f"{rate} below {setup.settings[stage].lr:g}."
    )
