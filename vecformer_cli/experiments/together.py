"""One run trained by all of torchrun's processes. The others get all that they need from the first."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from torch import Tensor

from vecformer_cli.datasets.base import Split
from vecformer_cli.datasets.encoding import FeatureEncoding
from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.experiments.request import Request, choose_data_dir
from vecformer_cli.experiments.settings import Layer
from vecformer_cli.experiments.stages import build_trainer, epochs_of, require_same_data
from vecformer_cli.training import team
from vecformer_cli.training.inference import NotFiniteError
from vecformer_cli.training.loop import Record, StageTrainer
from vecformer_cli.training.machine import Machine, running_on
from vecformer_cli.training.run import Run


def together(run: Run, job: Job, request: Request) -> Callable[[StageTrainer], AbstractContextManager[None]]:
    """Inside the block that it makes for a stage, the other processes train that stage too."""

    @contextmanager
    def with_team(trainer: StageTrainer) -> Iterator[None]:
        settings = {section: dict(options) for section, options in job.plan.settings.sections.items()}
        state = {name: value.cpu() for name, value in trainer.state_tensors().items()}
        team.own_device(request.device)
        team.send(
            _follow,
            run,
            request,
            Layer.of(settings, "ignore"),
            job.split,
            job.encoding,
            trainer.name,
            state,
            trainer.history,
        )
        with team.training_together():
            yield

    return with_team if request.processes > 1 else lambda _: nullcontext()


def _follow(
    run: Run,
    request: Request,
    settings: Layer,
    split: Split,
    encoding: FeatureEncoding,
    stage: str,
    state: dict[str, Tensor],
    history: list[Record],
) -> None:
    """It never opens the run's folder, so the machines need not share one."""
    plan = Plan.for_training([settings], request.verb)
    dataset = plan.load_dataset(choose_data_dir(request.data_dir, run), run.manifest.data.task)
    require_same_data(run, dataset)
    job = Job(plan, dataset, split, encoding, Machine(team.own_device(request.device), plan.run.precision))
    trainer = build_trainer(job, stage)
    trainer.restore(state, history)
    # The first process reports a divergence.
    with running_on(job.machine), team.training_together(), suppress(NotFiniteError):
        for _ in epochs_of(job, trainer):
            pass
