from pathlib import Path
from typing import Annotated

import typer

from vecformer_cli import experiments
from vecformer_cli.commands.console import print_file
from vecformer_cli.commands.options import DataFlags, ForceFile, OutFile, with_flags
from vecformer_cli.core import shell_word


@with_flags
def embed(
    flags: DataFlags,
    run: Annotated[Path, typer.Argument(help="The folder that pretrain or finetune named.")],
    codes: Annotated[bool, typer.Option("--codes", help="Write each node's two codes instead.")] = False,
    out: OutFile = None,
    force: ForceFile = False,
) -> None:
    """Write a vector for every node or graph, as Parquet, CSV or .npy."""
    from vecformer_cli.tables import write_table
    from vecformer_cli.training.folders import new_numbered

    table = experiments.embed(run, codes=codes, out=out, force=force, **flags.arguments())
    if not out:
        write_table(table, out := new_numbered(run.resolve().name, "embed") / "embeddings.parquet")
    summary = {"out": out, "rows": len(table), "width": table.shape[1] - 1}
    text = "{rows:,} rows of {width} numbers".format(**summary)
    print_file(summary, flags.as_json, text, f"vecformer report {shell_word(run)}")
