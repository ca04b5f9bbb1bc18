from typing import Annotated

from vecformer_cli import experiments
from vecformer_cli.commands.console import note, print_outcome
from vecformer_cli.commands.options import MODEL, TRAINING, SharedFlags, option, with_flags
from vecformer_cli.commands.progress import QUIET_SECONDS, show_progress
from vecformer_cli.reports.comparison import comparison_parts


@with_flags
def compare(
    flags: SharedFlags,
    models: Annotated[str | None, option(MODEL, "Default: some that suit the task.", metavar="A,B")] = None,
    params: Annotated[str | None, option(MODEL, "Size each model to these.", metavar="500k[,1.3m]")] = None,
    seeds: Annotated[int | None, option(TRAINING, "How many, from --seed. Default: 3, or 1 a fold.")] = None,
    trials: Annotated[int | None, option(TRAINING, "Tune every run with this many trials.")] = None,
) -> None:
    """Train several models on equal terms, and say which wins, if any."""
    with show_progress(QUIET_SECONDS) as on_epoch:
        comparison = experiments.compare(
            **flags.arguments(), models=models, params=params, seeds=seeds, trials=trials, on_epoch=on_epoch
        )
    place = f"Tables and report.html: {comparison.out}"
    print_outcome(comparison.as_json(), flags.as_json, comparison_parts(comparison), place)
    if comparison.dataset == "citeseer":
        note("Next, the size study on molecules: vecformer compare --dataset nci1 --params 500k")
    else:
        note(f"Next: open {(comparison.out / 'report.html').absolute().as_uri()} in a browser")
