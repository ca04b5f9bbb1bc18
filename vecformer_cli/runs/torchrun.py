"""One network trained by all of torchrun's processes. The others get all that they need from the first."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.estimators.network import Network
from vecformer_cli.runs.folder import Run
from vecformer_cli.runs.setup import Setup, for_dataset, load_dataset, resolve
from vecformer_cli.settings.layers import Layer
from vecformer_cli.settings.request import Request
from vecformer_cli.training import team
from vecformer_cli.training.loop import NotFiniteError, StageTrainer
from vecformer_cli.training.machine import running_on


def together(
    run: Run, setup: Setup, request: Request
) -> Callable[[StageTrainer], AbstractContextManager[None]]:
    """Inside the block that it makes for a stage, the other processes train that stage too."""

    @contextmanager
    def with_team(trainer: StageTrainer) -> Iterator[None]:
        settings = Layer.of(
            {name: dict(options) for name, options in setup.settings.sections.items()}, "stored"
        )
        state = {name: value.cpu() for name, value in trainer.state_tensors().items()}
        team.own_device(request.device)
        fitted = setup.data.split, setup.data.encoding
        team.send(
            _follow, run, replace(request, layers=(settings,)), fitted, trainer.name, (state, trainer.history)
        )
        with team.training_together():
            yield

    return with_team if request.processes > 1 else lambda _: nullcontext()


def _follow(
    run: Run, request: Request, fitted: tuple[Any, Any], stage: str, progress: tuple[Any, Any]
) -> None:
    """It never opens the run's folder, so the machines need not share one."""
    settings, before = resolve(request.layers, run.manifest.command), run.manifest.data
    run.require_same_data(
        dataset := load_dataset(settings, request.data_folder(before.data_dir), before.task)
    )
    data, request = EncodedData(dataset, *fitted), replace(request, device=team.own_device(request.device))
    network = Setup.of(for_dataset(settings, dataset), data, request).estimator
    assert isinstance(network, Network)
    trainer = network.trainer(stage, data.subsets["valid"])
    trainer.restore(*progress)
    # The first process reports a divergence.
    with running_on(network.machine), team.training_together(), suppress(NotFiniteError):
        for _ in network.epochs(trainer, data.subsets["train"]):
            pass
