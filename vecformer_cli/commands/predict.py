from vecformer_cli import experiments
from vecformer_cli.commands.console import print_file
from vecformer_cli.commands.options import DataFlags, FinetunedRun, ForceFile, OutFile, with_flags
from vecformer_cli.core import shell_word


@with_flags
def predict(flags: DataFlags, run: FinetunedRun, out: OutFile = None, force: ForceFile = False) -> None:
    """Write a prediction for every node or graph, of the run's own data or of new data."""
    from vecformer_cli.tables import write_table
    from vecformer_cli.training.folders import new_numbered

    table = experiments.predict(run, out=out, force=force, **flags.arguments())
    if not out:
        write_table(table, out := new_numbered(run.resolve().name, "predict") / "predictions.csv")
    summary = {"out": out, "rows": len(table), "columns": list(table)}
    print_file(summary, flags.as_json, f"{len(table):,} predictions", f"vecformer embed {shell_word(run)}")
