"""What the folders of runs, comparisons and tunings share: names, versions, and out, resume and force."""

import json
import logging
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from vecformer_cli import files
from vecformer_cli.core import VecformerError, shell_word
from vecformer_cli.files import DRAFT, LOCK, PARTIAL, WHOLE, FileKind, FolderKind, PathLike

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
RUNS = Path("runs")
MANIFEST, STUDY, TUNING = "run.json", "comparison.json", "tuning.json"
MARKERS = {MANIFEST: "run", STUDY: "comparison", TUNING: "tuning"}
PAGE = "report.html"
A_PAGE = FileKind(
    "an HTML page", lambda path: b'<meta name="generator" content="vecformer">' in files.head(path)
)
_RESTORE = "Restore it from a copy, or train again."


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


def read_versioned[Content: BaseModel](folder: Path, name: str, kind: type[Content]) -> Content:
    with reading_saved(folder, name):
        content = json.loads((folder / name).read_bytes())
        found = content.get("format_version") if isinstance(content, dict) else None
        if not isinstance(found, int) or found < 1:
            raise ValueError("it states no format version")
        files.require_readable_version(folder, found, FORMAT_VERSION)
        return kind.model_validate(content)


def open_marked[Content: BaseModel](
    folder: Path, kind: FolderKind, content: type[Content], command: str
) -> Content:
    files.finish_swap(folder, kind)
    if not (folder / kind.marker).is_file():
        raise VecformerError(
            f"{folder} is not a {kind.noun}: it has no {kind.marker}. Give the folder that {command} named."
        )
    return read_versioned(folder, kind.marker, content)


def final(path: Path) -> Path:
    """Where something in a draft will lie."""
    return Path(*(part for part in path.parts if part != DRAFT))


def resume_command(verb: str, out: Path) -> str:
    return f"vecformer {verb} --resume --out {shell_word(final(out))}"


def is_vacant(folder: Path) -> bool:
    """Whether it has no file yet, or only what a command left that died before it trained."""
    if not folder.is_dir():
        return not folder.exists()
    return all(path.name in (LOCK, DRAFT) or path.name.startswith(PARTIAL) for path in folder.iterdir())


def _latest(folder: Path, kind: FolderKind) -> Path:
    return folder / DRAFT if (folder / DRAFT / kind.marker).exists() else folder


def newest_unfinished(kind: FolderKind, require_fit: Callable[[Path], object] = lambda _: None) -> Path:
    for folder in numbered():
        latest = _latest(folder, kind)
        with suppress(VecformerError):  # it is damaged, or not the one
            if (latest / kind.marker).exists() and (latest != folder or not kind.finished(folder)):
                require_fit(latest)
                return folder
    raise VecformerError(
        f"No unfinished {kind.noun} under {RUNS}/ fits this command. "
        "Name one with --out, or leave out --resume."
    )


class Output(ExitStack):
    """The folder that a command writes, for the length of a `with` block.

    What --force replaces stays whole: the work goes on in a draft, which is swapped in when the block ends
    well. A draft that was broken off is what --resume continues, and one that bad input ended is dropped.
    """

    def __init__(self, kind: FolderKind, out: PathLike | None, *, resume: bool, force: bool = False) -> None:
        super().__init__()
        if resume and force:
            raise VecformerError(
                "--resume keeps what is there and --force replaces it. Give only one of them."
            )
        files.require_out_to_force(out, force)
        self.kind, self._resume, self.force = kind, resume, force
        self._place = Path(out) if out else newest_unfinished(kind) if resume else None
        self.earlier: Path | None = None  # the folder that is resumed
        self._is_locked = False

    def __enter__(self) -> "Output":
        if place := self._place:
            files.finish_swap(place, self.kind)
            if not (place / self.kind.marker).exists():
                self._require_free(place)  # it is locked once there is something to write
            elif self._resume or self.force:
                self._lock(place)
                self.earlier = _latest(place, self.kind) if self._resume else None
            else:
                raise _exists(place)
        return self

    def _lock(self, place: Path) -> None:
        self.enter_context(files.locked(place))
        self._is_locked = True

    def _require_free(self, place: Path) -> None:
        for marker, noun in MARKERS.items():
            if marker == self.kind.marker and (place / marker).exists():  # another process was quicker
                raise _exists(place)
            if (place / marker).exists() or (place / WHOLE / marker).exists():
                raise VecformerError(
                    f"{place} holds a {noun}, which this command does not replace. Choose another --out."
                )
        if place.is_file():
            raise VecformerError(f"--out {place} is a file, where a folder is needed. Choose another path.")
        files.require_writable_folder(place)
        # An empty --out, as from a variable that is not set, arrives as the current folder.
        if not is_vacant(place) and (place == Path() or not self.force):
            beside = ", or add --force to write beside them" * (place != Path())
            raise VecformerError(
                f"{place.absolute()} has files in it and is not a {self.kind.noun}. "
                f"Choose another --out{beside}."
            )

    def begin(
        self,
        create: Callable[[Path], object],
        names: Iterable[PathLike],
        inputs: Iterable[PathLike | None],
        *words: str,
    ) -> Path:
        """The folder to work in, once the command has passed its checks.

        Unless it is resumed, `create` writes its first files and its marker. `names` are the files to come,
        and `words` name a new folder under runs/.
        """
        kind, place = self.kind, self._place or new_numbered(*words)
        draft, inputs = place / DRAFT, list(inputs)
        try:
            replaced = [] if self.earlier == place else kind.files(place)
        except VecformerError as error:
            raise VecformerError(
                f"{place / kind.marker} is damaged or not this vecformer's, so nothing says which files "
                "--force may replace. Delete the folder, or choose another --out."
            ) from error
        names = list(names)
        files.require_room(place, kind, names)
        dropped = [] if self.earlier == draft else files.files_under(draft)
        for path in (place, *replaced, *dropped, *(place / name for name in names)):
            files.require_no_input(path, inputs)
        if not self._is_locked:
            self._lock(place)
            self._require_free(place)
        with files.naming_faults(place):
            partial = (self.earlier or place).glob(f"{PARTIAL}*")
            stale = [place / WHOLE, *partial, *[draft] * (self.earlier != draft)]
            for path in filter(Path.exists, stale):
                shutil.rmtree(path)
        if self.earlier == place:
            return place

        def end(fault: type[BaseException] | None, *_: object) -> None:
            if not fault and draft.exists():
                files.swap_in(place, kind)
            elif fault and issubclass(fault, VecformerError) and not self.earlier:
                shutil.rmtree(draft, ignore_errors=True)

        self.push(end)
        if not self.earlier:
            create(draft)
        if not replaced:
            files.swap_in(place, kind)
            return place
        log.info("%s stays as it is until its replacement in %s is whole.", place, draft)
        return draft


def _exists(folder: Path) -> VecformerError:
    return VecformerError(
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
