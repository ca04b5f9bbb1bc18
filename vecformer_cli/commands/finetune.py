from pathlib import Path
from typing import Annotated

import typer

from vecformer_cli import experiments
from vecformer_cli.commands.console import print_result
from vecformer_cli.commands.options import TrainingFlags, with_flags
from vecformer_cli.commands.progress import show_progress

StartFrom = Annotated[Path | None, typer.Option("--from", metavar="RUN", help="A pretrained run.")]


@with_flags
def finetune(flags: TrainingFlags, start_from: StartFrom = None) -> None:
    """Train any model through all its stages, or stage 2 alone with --from, whose run stays as it is."""
    with show_progress() as on_epoch:
        result = experiments.finetune(**flags.arguments(), start_from=start_from, on_epoch=on_epoch)
    next_step = "predict {run} --out predictions.csv" if flags.nodes else "evaluate {run}"
    print_result(result, flags.as_json, f"vecformer {next_step}")
