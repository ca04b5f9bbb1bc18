from typing import Annotated

from vecformer_cli.commands.console import QUIET_SECONDS, note, print_json, stderr, stdout
from vecformer_cli.commands.options import MODEL, TRAINING, SharedFlags, option, with_flags


@with_flags
def compare(
    flags: SharedFlags,
    models: Annotated[str | None, option(MODEL, "Default: some that suit the task.", metavar="A,B")] = None,
    params: Annotated[
        str | None, option(MODEL, "Size every model to each budget.", metavar="500k[,1.3m]")
    ] = None,
    seeds: Annotated[
        int | None, option(TRAINING, "How many, counting up from --seed. Default: 3, or one per fold.")
    ] = None,
    trials: Annotated[int | None, option(TRAINING, "Tune every run with this many trials.")] = None,
) -> None:
    """Train several models on equal terms, and say which wins, if any."""
    from vecformer_cli import experiments
    from vecformer_cli.reports.comparison import describe_comparison
    from vecformer_cli.reports.progress import show_progress

    with show_progress(stderr, QUIET_SECONDS) as on_epoch:
        comparison = experiments.compare(
            **flags.arguments(), models=models, params=params, seeds=seeds, trials=trials, on_epoch=on_epoch
        )
    if flags.as_json:
        print_json(comparison.as_json())
    else:
        for part in describe_comparison(comparison):
            stdout.print(part)
        stdout.out(f"\nTables and report.html: {comparison.out}", highlight=False)
    if comparison.dataset == "citeseer":
        note("Next, the size study on molecules: vecformer compare --dataset nci1 --params 500k")
    else:
        note(f"Next: open {(comparison.out / 'report.html').absolute().as_uri()} in a browser")
