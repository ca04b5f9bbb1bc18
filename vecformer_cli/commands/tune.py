from typing import Annotated

from vecformer_cli.commands.console import QUIET_SECONDS, note, print_json, stderr, stdout
from vecformer_cli.commands.options import TRAINING, TrainingFlags, option, with_flags
from vecformer_cli.core import shell_word


@with_flags
def tune(
    flags: TrainingFlags,
    trials: Annotated[int | None, option(TRAINING, "How many in all. Default: 20.")] = None,
) -> None:
    """Search a model's settings on validation, and write the best as a file for --config."""
    from vecformer_cli import experiments
    from vecformer_cli.reports.progress import show_progress
    from vecformer_cli.reports.scores import describe_tuning

    with show_progress(stderr, QUIET_SECONDS) as on_epoch:
        tuning = experiments.tune(**flags.arguments(), trials=trials, on_epoch=on_epoch)
    if flags.as_json:
        print_json(tuning.as_json())
    else:
        for part in describe_tuning(tuning):
            stdout.print(part)
        stdout.out(f"\nSettings: {tuning.config}", highlight=False)
    note(f"Next: vecformer finetune --config {shell_word(tuning.config)}")
