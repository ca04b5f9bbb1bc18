"""From a path to the files in it: compressed, in an archive, or the parts in a folder."""

import lzma
import re
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

import pyarrow as pa

from vecformer_cli.core import some_of

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")
_STARTS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY&SY",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
}


def format_of(name: PurePath) -> str:
    """Its ending in lower case, before that of any compression."""
    return PurePath(re.sub(r"\.(gz|gzip|bz2|xz|zstd?|lz4|snappy|zip)$", "", name.name.lower())).suffix


class File(NamedTuple):
    name: PurePath
    content: Path | pa.Buffer

    def open(self) -> pa.NativeFile:
        """Decompressed, as its first bytes ask: the name may be in any case, or speak of Parquet's pages."""
        with pa.input_stream(self.content, None) as stream:
            start = stream.read(10)
        compression = next((name for name, pattern in _STARTS.items() if re.match(pattern, start)), None)
        if compression != "xz":
            return pa.input_stream(self.content, compression)
        with pa.input_stream(self.content, None) as stream:
            return pa.BufferReader(lzma.decompress(stream.read()))

    def read(self, size: int | None = None) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def in_utf8(self, encoding: str | None) -> "File":
        if encoding is None:
            return self
        with pa.transcoding_input_stream(self.open(), encoding, "utf-8") as stream:
            return File(self.name, pa.py_buffer(stream.read()))


def files_in(path: Path) -> list[File]:
    """In the order of their numbers, without what Spark and macOS put beside them."""
    if path.is_dir():
        if (path / "_delta_log").exists():
            raise ValueError("it is a Delta table, whose folder also holds old rows. Export it as Parquet")
        names = _data_among(each.relative_to(path) for each in path.rglob("*") if each.is_file())
        return [File(name, path / name) for name in names]
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = {PurePath(each.filename): each for each in archive.infolist() if not each.is_dir()}
            return [File(name, pa.py_buffer(archive.read(members[name]))) for name in _data_among(members)]
    if format_of(path) in (".tar", ".tgz"):
        with tarfile.open(path) as tar:
            streams = {PurePath(each.name): tar.extractfile(each) for each in tar if each.isfile()}
            contents = {name: pa.py_buffer(stream.read()) for name, stream in streams.items() if stream}
        return [File(name, contents[name]) for name in _data_among(contents)]
    return [File(PurePath(path.name), path)]


def _data_among(names: Iterable[PurePath]) -> list[PurePath]:
    kept = [name for name in names if not any(part.startswith((".", "_")) for part in name.parts)]
    if not kept:
        raise ValueError("it holds no file")
    return sorted(kept, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), str(name)))


def joined(parts: list[File]) -> File:
    """The parts of a text, in UTF-8. Each repeats the header, though those of Spark need have none."""
    if len(parts) == 1:
        return parts[0]
    texts = [text for part in parts if (text := part.read().removeprefix(b"\xef\xbb\xbf")).strip()]
    heads = [text.partition(b"\n")[0] for text in texts]
    words = [sorted(re.findall(rb"[^\s,;|]+", head)) for head in heads]
    is_sparks = all(re.match(r"part-(\w-)?\d", part.name.name) for part in parts)
    others = (own for head, own in zip(heads, words, strict=True) if head != heads[0])
    are_reordered = any(own == words[0] and not re.search(rb"\d", heads[0]) for own in others)
    if len({part.name.parent for part in parts}) > 1 or are_reordered or not (is_sparks or len({*heads}) < 2):
        raise ValueError(
            f"its files are not parts of one table, in one folder and with one header: "
            f"{some_of((part.name for part in parts), 5)}. Give one of them"
        )
    rows = [
        text[len(head) + 1 :] if number and head == heads[0] else text
        for number, (head, text) in enumerate(zip(heads, texts, strict=True))
    ]
    whole = b"".join(text if text.endswith(b"\n") else text + b"\n" for text in rows if text)
    return File(parts[0].name, pa.py_buffer(whole))
