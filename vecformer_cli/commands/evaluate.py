from vecformer_cli import experiments
from vecformer_cli.commands.console import print_result
from vecformer_cli.commands.options import DataFlags, FinetunedRun, Positive, Split, with_flags


@with_flags
def evaluate(flags: DataFlags, run: FinetunedRun, split: Split = None, positive: Positive = None) -> None:
    """Score a finished run, on its own data or on other data with the same columns."""
    result = experiments.evaluate(run, split=split, positive=positive, **flags.arguments())
    print_result(result, flags.as_json, "vecformer report {run}", per_class=True)
