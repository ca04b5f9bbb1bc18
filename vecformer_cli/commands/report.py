from pathlib import Path
from typing import Annotated

import typer

from vecformer_cli.commands import options
from vecformer_cli.commands.console import note, print_json, stdout


def report(
    folder: Annotated[
        Path, typer.Argument(help="A run, a comparison, or a folder of runs.", metavar="RUN|DIR")
    ],
    out: Annotated[
        Path | None, typer.Option(help="Default: report.html in that folder.", metavar="FILE")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the page at --out.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Write one self-contained HTML page about a run, a comparison or a folder of runs."""
    from vecformer_cli import experiments

    page = experiments.report(folder, out=out, force=force)
    if as_json:
        print_json({"report": str(page)})
    else:
        stdout.out(f"Report: {page}", highlight=False)
    note(f"Next: open {page.absolute().as_uri()} in a browser")
