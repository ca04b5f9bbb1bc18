"""Reading and writing a user's files: faults that name the file, and writes that lose nothing."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vecformer_cli.core import VecformerError

PathLike = str | os.PathLike[str]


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


def require_writable(out: Path, force: bool, *inputs: PathLike | None) -> None:
    """Call this before the work, so that none is wasted."""
    if out.is_dir():
        raise VecformerError(f"--out {out} is a folder, where a file is needed. Choose another path.")
    if out.exists() and any(path and Path(path).exists() and out.samefile(path) for path in inputs):
        raise VecformerError(f"--out {out} is also an input, which is never changed. Choose another path.")
    if out.exists() and not force:
        raise VecformerError(f"{out} already exists. Add --force to replace it, or choose another --out.")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise VecformerError(f"Cannot write {out}: {folder} is not a writable folder. Choose another --out.")


@contextmanager
def writing(out: Path) -> Iterator[Path]:
    """Yields a path to write, of the same name. It takes the place of `out` only if the block ends well."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".partial-") as folder:
        yield Path(folder, out.name)
        Path(folder, out.name).replace(out)
