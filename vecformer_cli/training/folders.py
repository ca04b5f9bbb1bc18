"""What the folders of runs and of comparisons share: naming, locking, not overwriting, and versions."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import filelock
from pydantic import BaseModel, ValidationError

from vecformer_cli.core import VecformerError
from vecformer_cli.files import require_readable_version

FORMAT_VERSION = 2
RUNS = Path("runs")
UNFINISHED = ".partial"  # ends the name of a file that is still being written
LOCK, PAGE = ".lock", "report.html"
MANIFEST, STUDY, TUNING = "run.json", "comparison.json", "tuning.json"
_MARKS = {MANIFEST: "run", STUDY: "comparison", TUNING: "tuning"}
DRAFT = "run.json.draft"  # a run's manifest, until the files that it speaks of are all there
_RESTORE = "Restore it from a copy, or train again."

Content = TypeVar("Content", bound=BaseModel)


def damaged(folder: Path, name: str, cause: object, fix: str = _RESTORE) -> VecformerError:
    return VecformerError(f"{folder} is damaged: {name}: {str(cause).rstrip('.')}. {fix}")


@contextmanager
def reading_saved(folder: Path, name: str, fix: str = _RESTORE) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise damaged(folder, name, "it is missing", fix) from error
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(folder, name, ": ".join(map(str, (*first["loc"], first["msg"]))), fix) from error
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(folder, name, error, fix) from error


def read_versioned(folder: Path, name: str, kind: type[Content]) -> Content:
    with reading_saved(folder, name):
        content = json.loads((folder / name).read_bytes())
        found = content.get("format_version") if isinstance(content, dict) else None
        if not isinstance(found, int) or found < 1:
            raise ValueError("it states no format version")
        require_readable_version(folder, found, FORMAT_VERSION)
        return kind.model_validate(content)


def open_marked(folder: Path, marker: str, kind: type[Content], command: str) -> Content:
    if not (folder / marker).is_file():
        raise VecformerError(
            f"{folder} is not a {_MARKS[marker]}: it has no {marker}. Give the folder that {command} named."
        )
    return read_versioned(folder, marker, kind)


def newest_unfinished(marker: str, is_finished: Callable[[Path], bool]) -> Path:
    for folder in numbered():
        if (folder / marker).exists() and not is_finished(folder):
            return folder
    raise VecformerError(
        f"No unfinished {_MARKS[marker]} is under {RUNS}/. Name one with --out, or leave out --resume."
    )


def is_vacant(folder: Path) -> bool:
    """Whether writing here would overwrite nothing: it has no file yet, or a run that died being created."""
    if not folder.is_dir():
        return not folder.exists()
    names = {file.name for file in folder.iterdir() if not file.name.endswith(f"json{UNFINISHED}")}
    return names <= {LOCK, DRAFT + UNFINISHED} or (DRAFT in names and MANIFEST not in names)


def require_one_of(*, resume: bool, force: bool) -> None:
    if resume and force:
        raise VecformerError("--resume keeps what is there and --force replaces it. Give only one of them.")


def require_free(folder: Path, force: bool, marker: str) -> None:
    """For writing the kind of folder that `marker` marks."""
    for other, noun in _MARKS.items():
        if other != marker and (folder / other).exists():
            raise VecformerError(
                f"{folder} holds a {noun}, which this command does not replace. Choose another --out."
            )
    if folder.is_file():
        raise VecformerError(f"--out {folder} is a file, where a folder is needed. Choose another path.")
    if not force and not is_vacant(folder):
        raise VecformerError(
            f"{folder} already exists. Add --resume to continue it or --force to replace it, "
            "or choose another --out."
        )


def label(*words: str) -> str:
    """A folder name that is safe whatever the words are."""
    return "-".join(re.sub(r"[^\w.+-]+", "-", word)[:60] for word in words if word)


def numbered() -> list[Path]:
    """The folders under runs/ that `new_numbered` named, newest first."""
    return sorted((path for path in RUNS.glob("*-*") if _number(path)), key=_number, reverse=True)


def _number(path: Path) -> int:
    prefix = path.name.split("-")[0]
    return int(prefix) if prefix.isdecimal() else 0


def new_numbered(*words: str) -> Path:
    while True:
        path = RUNS / label(f"{max(map(_number, numbered()), default=0) + 1:03}", *words)
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:  # another process took that number just now
            if not path.is_dir():
                raise


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes from writing here. The system frees the lock of a process that dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise VecformerError(f"Another process is writing {folder}. Wait for it, or stop it.") from error
    with held:
        yield
