"""report: gathers what runs and comparisons saved, and writes it out as tables and a page."""

import logging
from pathlib import Path

from vecformer_cli.core import VecformerError
from vecformer_cli.files import PathLike, require_writable, writing
from vecformer_cli.reports import exports
from vecformer_cli.training import study as studies
from vecformer_cli.training.folders import MANIFEST, PAGE, STUDY
from vecformer_cli.training.result import Comparison, Trace
from vecformer_cli.training.run import Run
from vecformer_cli.training.storage import write_atomically, write_json

log = logging.getLogger(__name__)

_OUR_MARK = b'<meta name="generator" content="vecformer">'


def report(path: PathLike, *, out: PathLike | None = None, force: bool = False) -> Path:
    """Write one self-contained HTML page about a run, a comparison or a folder of runs.

    It goes to `out`, or to report.html in that folder.
    """
    from vecformer_cli.reports import pages  # matplotlib is slow to import

    folder = Path(path)
    target = Path(out) if out else folder / PAGE
    is_folder_of_runs = not (folder / MANIFEST).exists() and any(folder.glob(f"*/{MANIFEST}"))
    if out:
        require_writable(target, force)
    if (folder / STUDY).exists():
        text = _comparison_page(studies.read_results(folder))
    elif is_folder_of_runs:
        # The folder is the user's, and so may be a page of that name.
        if target.is_file() and _OUR_MARK not in target.read_bytes():
            require_writable(target, force)
        text = pages.folder_page(folder.resolve().name, *_finished_runs(folder))
    else:
        text = pages.run_page(Run.open(folder).trace())
    with writing(target) as draft:
        draft.write_bytes(text.encode())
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
    from vecformer_cli.reports import pages

    traces = {
        name: Run.open(comparison.out / name).trace() for entry in comparison.models for name in entry.runs
    }
    return pages.comparison_page(comparison, traces)
