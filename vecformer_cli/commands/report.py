from pathlib import Path
from typing import Annotated

import typer

from vecformer_cli import experiments
from vecformer_cli.commands.console import note, print_outcome
from vecformer_cli.commands.options import AsJson

Folder = Annotated[Path, typer.Argument(help="A run, a comparison, or a folder of runs.", metavar="RUN|DIR")]
Page = Annotated[Path | None, typer.Option(help="Default: report.html in that folder.", metavar="FILE")]
Force = Annotated[bool, typer.Option("--force", help="Replace vecformer's earlier page at --out.")]


def report(folder: Folder, out: Page = None, force: Force = False, as_json: AsJson = False) -> None:
    """Write one self-contained HTML page about a run, a comparison or a folder of runs."""
    page = experiments.report(folder, out=out, force=force)
    print_outcome({"report": str(page)}, as_json, [], f"Report: {page}")
    note(f"Next: open {page.absolute().as_uri()} in a browser")
