"""report: gathers what a run or a comparison saved, and writes it out as tables and a page."""

from pathlib import Path

from vecformer_cli.core import VecformerError
from vecformer_cli.files import PathLike
from vecformer_cli.reports import exports
from vecformer_cli.training import study as studies
from vecformer_cli.training.folders import PAGE, STUDY
from vecformer_cli.training.result import Comparison, Trace
from vecformer_cli.training.run import Run
from vecformer_cli.training.storage import write_atomically, write_json


def report(path: PathLike, *, out: PathLike | None = None, force: bool = False) -> Path:
    """Write one self-contained HTML page about a run or a comparison: `out`, or report.html in its folder."""
    from vecformer_cli.reports import page  # matplotlib is slow to import

    folder = Path(path)
    if out and Path(out).exists() and not force:
        raise VecformerError(f"{out} already exists. Add --force to replace it, or choose another --out.")
    if (folder / STUDY).exists():
        text = _comparison_page(studies.read_results(folder))
    else:
        run = Run.open(folder)
        text = page.run_page(_trace(run), run.manifest.settings)
    target = Path(out) if out else folder / PAGE
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, text.encode())
    return target


def write_comparison(comparison: Comparison) -> None:
    texts = {
        studies.CSV: exports.as_csv(comparison),
        studies.MARKDOWN: exports.as_markdown(comparison),
        studies.LATEX: exports.as_latex(comparison),
        PAGE: _comparison_page(comparison),
    }
    for name, text in texts.items():
        write_atomically(comparison.out / name, text.encode())
    write_json(comparison.out / studies.RESULTS, comparison.as_json())


def _comparison_page(comparison: Comparison) -> str:
    from vecformer_cli.reports import page

    traces = {
        name: _trace(Run.open(comparison.out / name)) for entry in comparison.models for name in entry.runs
    }
    return page.comparison_page(comparison, traces)


def _trace(run: Run) -> Trace:
    return Trace(run.result(), {stage: run.read_stage(stage)[1] for stage in run.manifest.stages})
