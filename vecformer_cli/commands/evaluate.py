from pathlib import Path
from typing import Annotated

import typer

from vecformer_cli.commands import options
from vecformer_cli.commands.console import print_result


@options.with_flags
def evaluate(
    flags: options.DataFlags,
    run: Annotated[Path, typer.Argument(help="The folder that finetune named.")],
    split: options.Split = None,
    positive: options.Positive = None,
) -> None:
    """Score a finished run, on its own data or on other data with the same columns."""
    from vecformer_cli import experiments

    result = experiments.evaluate(run, split=split, positive=positive, **flags.arguments())
    print_result(result, as_json=flags.as_json, next_command="vecformer report {run}", per_class=True)
