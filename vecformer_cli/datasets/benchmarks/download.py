"""Finds a benchmark's file in the user's folder or cache, and otherwise downloads it there once."""

import logging
import os
import sys
import zipfile
from pathlib import Path

import platformdirs
import pooch

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.benchmarks.sources import Source
from vecformer_cli.files import reading

log = logging.getLogger(__name__)

Folder = Path | zipfile.Path

REPLACE_IT = "Replace it with the publisher's file, or delete it to have it downloaded."


def cache_dir() -> Path:
    return Path(os.environ.get("VECFORMER_CACHE") or platformdirs.user_cache_dir("vecformer"))


def locate(source: Source, data_dir: Path | None) -> Path:
    """`data_dir` is only read. Its files are not held to the checksum, as they may be recompressed."""
    cached = cache_dir() / source.path
    for path in (data_dir / source.path, cached) if data_dir else (cached,):
        if path.is_file():
            return path
    mirror = os.environ.get("VECFORMER_MIRROR")
    url = f"{mirror.rstrip('/')}/{source.path}" if mirror else source.url
    by_hand = (
        f"Fetch {source.url} and put it in the folder {cached.parent}, "
        f"or pass --data-dir with a folder that holds {source.path}."
    )
    log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        # pooch writes to a temporary file, and moves it into place only if it is whole and checks out.
        pooch.retrieve(url, source.sha256, cached.name, cached.parent, progressbar=sys.stderr.isatty())
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else error.strerror or type(error).__name__
        raise VecformerError(f"Cannot download {url} ({cause}). {by_hand}") from error
    except ValueError as error:
        raise VecformerError(f"{url} failed its checksum and was discarded. {by_hand}") from error
    return cached


def locate_folder(archive: Source, proof: str, data_dir: Path | None) -> Folder:
    """The unpacked folder if it has the file `proof`; otherwise the one inside the zip."""
    for root in (data_dir, cache_dir()):
        if root and (root / archive.folder / proof).is_file():
            return root / archive.folder
    path = locate(archive, data_dir)
    with reading(path, REPLACE_IT):
        folder = zipfile.Path(path, f"{path.stem}/")
        if not (folder / proof).exists():
            raise KeyError(f"{path.stem}/{proof}")
    return folder
