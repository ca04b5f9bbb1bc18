"""Files that are written whole or not at all, and that hold no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from vecformer_cli.files import write_bytes
from vecformer_cli.training.folders import reading_saved


def write_json(path: Path, content: object) -> None:
    write_bytes(path, json.dumps(content, indent=2).encode() + b"\n")


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: object = None) -> None:
    """A safetensors file, with `notes` as JSON and a checksum, which the format itself lacks."""
    copies = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    text = json.dumps(notes)
    write_bytes(path, safetensors.torch.save(copies, {"notes": text, "sha256": _digest(copies, text)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the notes. Raises ValueError if the file is damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            # Copied, since the file is mapped into memory and may be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ValueError(error) from error
    if metadata.get("sha256") != _digest(tensors, metadata.get("notes", "")):
        raise ValueError("its content does not match its checksum")
    return tensors, json.loads(metadata["notes"])


def read_saved(folder: Path, name: str) -> tuple[dict[str, Tensor], Any]:
    """The same for a file of a run, whose damage is the user's to mend."""
    with reading_saved(folder, name):
        return read_tensors(folder / name)


def _digest(tensors: Mapping[str, Tensor], notes: str) -> str:
    digest = hashlib.sha256(notes.encode())
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.dtype} {tuple(value.shape)}".encode())
        digest.update(value.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
