"""report: gathers what runs and comparisons saved, and writes it out as tables and a page."""

import logging
from pathlib import Path

from vecformer_cli.core import VecformerError
from vecformer_cli.files import (
    PathLike,
    finish_swap,
    require_out_to_force,
    require_room,
    require_writable,
    write_bytes,
)
from vecformer_cli.reports import exports
from vecformer_cli.runs.folder import A_RUN, Run
from vecformer_cli.runs.results import Comparison, Trace
from vecformer_cli.studies import comparison_folder as studies
from vecformer_cli.training.folders import A_PAGE, MANIFEST, MARKERS, PAGE, STUDY
from vecformer_cli.training.storage import write_json

log = logging.getLogger(__name__)


def report(path: PathLike, *, out: PathLike | None = None, force: bool = False) -> Path:
    """Write one self-contained HTML page about a run, a comparison or a folder of runs.

    >>> vecformer.report("run")

    It goes to `out`, or to report.html in that folder.
    """
    from vecformer_cli.reports import pages  # matplotlib is slow to import

    folder = Path(path)
    target = Path(out) if out else folder / PAGE
    require_out_to_force(out, force)
    for kind in (A_RUN, studies.A_COMPARISON):
        finish_swap(folder, kind)
    if target.suffix.lower() not in (".html", ".htm") and any(
        (target.parent / name).exists() for name in MARKERS
    ):
        raise VecformerError(f"--out {target} could pass for one of its folder's own files. End it in .html.")
    if (folder / STUDY).exists():
        text = _comparison_page(studies.read_results(folder), folder)
    elif not (folder / MANIFEST).exists() and any(folder.glob(f"*/{MANIFEST}")):
        text = pages.folder_page(folder.resolve().name, *_finished_runs(folder))
    else:
        text = pages.run_page(Run.open(folder).trace())
    require_writable(target, force or not out, kind=A_PAGE)
    write_bytes(target, text.encode())
    return target


def _finished_runs(folder: Path) -> tuple[dict[str, Trace], list[str]]:
    """With why each other run is left out."""
    traces, faults = {}, []
    for manifest in sorted(folder.glob(f"*/{MANIFEST}")):
        try:
            traces[manifest.parent.name] = Run.open(manifest.parent).trace()
        except VecformerError as error:
            faults.append(f"Left out: {error}")
            log.warning("%s", faults[-1])
    if not traces:
        raise VecformerError(f"No run in {folder} is finished. Finish one, or give another folder.")
    return traces, faults


def write_comparison(comparison: Comparison, folder: Path) -> None:
    texts = {
        studies.CSV: exports.as_csv(comparison),
        studies.MARKDOWN: exports.as_markdown(comparison),
        studies.LATEX: exports.as_latex(comparison),
        PAGE: _comparison_page(comparison, folder),
    }
    require_room(folder, studies.A_COMPARISON, [*texts, studies.RESULTS])  # it may have trained for days
    for name, text in texts.items():
        write_bytes(folder / name, text.encode())
    write_json(folder / studies.RESULTS, comparison.as_json())


def _comparison_page(comparison: Comparison, folder: Path) -> str:
    from vecformer_cli.reports import pages

    traces = {name: Run.open(folder / name).trace() for entry in comparison.models for name in entry.runs}
    return pages.comparison_page(comparison, traces)
