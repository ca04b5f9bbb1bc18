from typing import Annotated

from vecformer_cli import experiments
from vecformer_cli.commands.console import note, print_outcome
from vecformer_cli.commands.options import TRAINING, TrainingFlags, option, with_flags
from vecformer_cli.commands.progress import QUIET_SECONDS, show_progress
from vecformer_cli.core import shell_word
from vecformer_cli.reports.scores import tuning_parts

Trials = Annotated[int | None, option(TRAINING, "How many in all. Default: 20.")]


@with_flags
def tune(flags: TrainingFlags, trials: Trials = None) -> None:
    """Search a model's settings on validation, and write the best as a file for --config."""
    with show_progress(QUIET_SECONDS) as on_epoch:
        tuning = experiments.tune(**flags.arguments(), trials=trials, on_epoch=on_epoch)
    print_outcome(tuning.as_json(), flags.as_json, tuning_parts(tuning), f"Settings: {tuning.config}")
    note(f"Next: vecformer finetune --config {shell_word(tuning.config)}")
