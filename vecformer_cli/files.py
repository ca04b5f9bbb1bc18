"""Reading a user's files, and the one writer of outputs.

An output is built beside its place and swapped in when whole. It replaces only its own kind, never an input.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from vecformer_cli.core import VecformerError

PathLike = str | os.PathLike[str]

LOCK, PARTIAL = ".lock", ".vecformer-partial-"  # the second starts the name of what is still being written
# In an output's folder: its next content, while that grows and while it is moved in.
DRAFT, WHOLE = ".vecformer-draft", ".vecformer-whole"


class FileKind(NamedTuple):
    noun: str  # as in "a table of predictions"
    recognises: Callable[[Path], bool]


class FolderKind(NamedTuple):
    noun: str
    marker: str  # the file that makes a folder one of these
    finished: Callable[[Path], bool]
    other_files: Callable[[Path], Iterable[Path]]  # those that vecformer wrote there besides the marker

    def files(self, folder: Path) -> list[Path]:
        """The marker comes last, as it says which the others are."""
        if not (folder / self.marker).exists():
            return []
        return [file for file in (*self.other_files(folder), folder / self.marker) if file.is_file()]


@contextmanager
def reading(path: object, fix: str = "Mend or replace it.") -> Iterator[None]:
    """Report whatever goes wrong inside as a fault of `path`."""
    try:
        yield
    except (VecformerError, MemoryError):
        raise
    except Exception as error:  # zip, zlib, pickle and NumPy each have their own ways to reject a file
        cause = f"it lacks {error}" if type(error) is KeyError else str(error).rstrip(".")
        raise VecformerError(f"Cannot read {path}: {cause}. {fix}") from error


def require_readable_version(path: object, found: int, newest: int) -> None:
    if found > newest:
        raise VecformerError(
            f"{path} has the newer format version {found}, and this vecformer reads up to {newest}. "
            "Upgrade vecformer."
        )


def as_no_formula(text: str) -> str:
    """For a CSV cell: a spreadsheet would run text that starts like a formula. A signed number does not."""
    return f"'{text}" if re.match(r"\s*([=@]|[+-](?!\d*\.?\d+$))", text) else text


def head(path: Path) -> bytes:
    """Enough of a file to tell its kind."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096)


def require_out_to_force(out: PathLike | None, force: bool) -> None:
    if force and not out:
        raise VecformerError("--force replaces what is at --out. Give an --out, or leave out --force.")


def require_no_input(out: Path, inputs: Iterable[PathLike | None]) -> None:
    """An input that is a folder is a table in parts, which one more file would change."""
    for path in (Path(path) for path in inputs if path):
        is_same = out.exists() and path.exists() and out.samefile(path)
        if is_same or out.resolve().is_relative_to(path.resolve()):
            what = f"in {path}, which is" if path.is_dir() and not is_same else "also"
            raise VecformerError(f"{out} is {what} an input, and is never changed. Choose another --out.")


def require_writable_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise VecformerError(
            f"Cannot write in {folder}: {nearest} is not a writable folder. Choose another --out."
        )


def require_writable(out: Path, force: bool, *inputs: PathLike | None, kind: FileKind | None = None) -> None:
    """Call this before the work, so that none is wasted. With a `kind`, `force` replaces no other file."""
    if out.exists() and not out.is_file():
        what = "a folder" if out.is_dir() else "a device or a pipe"
        raise VecformerError(f"--out {out} is {what}, where a file is needed. Choose another path.")
    require_no_input(out, inputs)
    if kind and head(out) and not kind.recognises(out):
        raise _not_ours(out, kind.noun)
    if out.exists() and not force:
        raise VecformerError(f"{out} already exists. Add --force to replace it, or choose another --out.")
    require_writable_folder(out.parent)


def _not_ours(path: Path, noun: str) -> VecformerError:
    return VecformerError(
        f"{path} is not {noun} as vecformer wrote it, so not even --force replaces it. "
        "Move it, or choose another --out."
    )


@contextmanager
def naming_faults(out: Path) -> Iterator[None]:
    """They stay OSErrors: unlike bad input, a full disk is no reason to give up what was begun."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error).rstrip(".")
        raise OSError(f"Cannot write {out}: {cause}. Check the disk's free space, and try again.") from error


@contextmanager
def writing(out: Path) -> Iterator[Path]:
    """Yields a path to write, of the same name. It takes the place of `out` only if the block ends well."""
    with naming_faults(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=PARTIAL) as folder:
            yield (draft := Path(folder, out.name))
            for path in files_under(Path(folder)):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())  # some disks say only now that they are full
            draft.replace(out)


def write_bytes(out: Path, content: bytes) -> None:
    with writing(out) as draft:
        draft.write_bytes(content)


def files_under(folder: Path) -> list[Path]:
    """Through no link."""
    found = () if folder.is_symlink() else os.walk(folder)
    return [Path(parent, name) for parent, _, names in found for name in names]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes from writing here. The system frees the lock of a process that dies."""
    import filelock  # slow to import

    with naming_faults(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(folder / LOCK).acquire(blocking=False)
        except filelock.Timeout as error:
            raise VecformerError(f"Another process is writing {folder}. Wait for it, or stop it.") from error
    with held:
        yield


def require_room(folder: Path, kind: FolderKind, names: Iterable[PathLike]) -> None:
    """For files of these names, once the folder's own are gone."""
    own = set(kind.files(folder))
    for name in map(Path, names):
        parents = (folder / parent for parent in name.parents[:-1])
        blocking = [path for path in parents if path.is_symlink() or path.is_file()]
        for path in (*blocking, folder / name):
            if os.path.lexists(path) and path not in own:
                raise _not_ours(path, f"part of a {kind.noun}")


def swap_in(folder: Path, kind: FolderKind) -> None:
    """The folder's draft takes the place of its own files. The caller holds the lock.

    The folder itself cannot be renamed: it holds the lock and the user's files. So one rename of the draft
    decides, and if the process dies after that, whoever opens the folder next finishes the swap.
    """
    require_room(folder, kind, _content(folder / DRAFT, kind))
    with naming_faults(folder):
        (folder / DRAFT).replace(folder / WHOLE)
    _move_in(folder, kind)


def finish_swap(folder: Path, kind: FolderKind) -> None:
    if (folder / WHOLE / kind.marker).exists():
        with locked(folder):
            _move_in(folder, kind)


def _content(draft: Path, kind: FolderKind) -> list[Path]:
    names = (file.relative_to(draft) for file in files_under(draft) if file.name != LOCK)
    return sorted(names, key=lambda name: name == Path(kind.marker))


def _move_in(folder: Path, kind: FolderKind) -> None:
    """The old marker goes last and the new one comes last, so this can be repeated from any point."""
    if not (names := _content(folder / WHOLE, kind)):
        return
    require_room(folder, kind, names)
    with naming_faults(folder):
        for file in kind.files(folder):
            file.unlink()
            with suppress(OSError):  # it stops at the first that is not empty, and the lock is in `folder`
                os.removedirs(file.parent)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / WHOLE / name).replace(folder / name)
        shutil.rmtree(folder / WHOLE)
