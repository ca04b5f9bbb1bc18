from pathlib import Path
from typing import Annotated

import typer

from vecformer_cli import experiments
from vecformer_cli.commands.console import note, print_outcome
from vecformer_cli.commands.options import RUN, DataFlags, ForceFile, OutFile, option, with_flags
from vecformer_cli.core import some_of


@with_flags
def suggest(
    flags: DataFlags,
    run: Annotated[Path | None, typer.Argument(help="A run, whose doubts then count too.")] = None,
    count: Annotated[int, option(RUN, "How many to suggest. Default: 20.")] = 20,
    seed: Annotated[int, option(RUN, "Draws where the search for centres starts.")] = 0,
    out: OutFile = None,
    force: ForceFile = False,
) -> None:
    """Say which nodes are most worth labelling, with or without a run."""
    from vecformer_cli.tables import write_table
    from vecformer_cli.training.folders import new_numbered

    table = experiments.suggest(run, count=count, seed=seed, out=out, force=force, **flags.arguments())
    if not out:
        write_table(table, out := new_numbered("suggest") / "suggestions.csv")
    parts = [f"Label these first: {some_of(table['id'])}"]
    print_outcome({"out": str(out), "rows": len(table)}, flags.as_json, parts, f"File: {out}")
    note("Next: fill in their labels, and run vecformer finetune with --label.")
