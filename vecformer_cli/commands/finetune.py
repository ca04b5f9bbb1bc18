from pathlib import Path
from typing import Annotated

import typer

from vecformer_cli.commands.console import print_result, stderr
from vecformer_cli.commands.options import TrainingFlags, with_flags


@with_flags
def finetune(
    flags: TrainingFlags,
    start_from: Annotated[
        Path | None,
        typer.Option("--from", metavar="RUN", help="Build on this pretrained run, which stays as it is."),
    ] = None,
) -> None:
    """Train any model through all its stages, or stage 2 alone with --from."""
    from vecformer_cli import experiments
    from vecformer_cli.reports.progress import show_progress

    with show_progress(stderr) as on_epoch:
        result = experiments.finetune(**flags.arguments(), start_from=start_from, on_epoch=on_epoch)
    next_command = (
        "vecformer predict {run} --out predictions.csv" if flags.nodes else "vecformer evaluate {run}"
    )
    print_result(result, as_json=flags.as_json, next_command=next_command)
