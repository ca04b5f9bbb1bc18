from pathlib import Path
from typing import Annotated

import typer

from vecformer_cli.commands import options
from vecformer_cli.commands.console import print_result


def evaluate(
    run: Annotated[Path, typer.Argument(help="The folder that finetune named.")],
    dataset: options.Dataset = None,
    data_dir: options.DataDir = None,
    split: options.Split = None,
    gpu: options.Gpu = None,
    precision: options.Precision = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a finished run, on its own data or on other data with the same columns."""
    from vecformer_cli import experiments

    result = experiments.evaluate(
        run, dataset=dataset, data_dir=data_dir, split=split, gpu=gpu, precision=precision
    )
    print_result(result, as_json=as_json, next_command="vecformer report {run}", per_class=True)
