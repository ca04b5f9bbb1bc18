"""A large graph, converted once into arrays that are mapped into memory.

Its edges are sorted by target, so that `edge_index` is also the CSR of each node's incoming edges.
"""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import scipy.sparse as sp
import torch
from pydantic import TypeAdapter

from vecformer_cli.core import Task
from vecformer_cli.datasets.base import Dataset, Opener
from vecformer_cli.datasets.benchmarks.download import cache_dir
from vecformer_cli.datasets.fields import Graph
from vecformer_cli.datasets.graphs import require_finite
from vecformer_cli.datasets.splits import random_split
from vecformer_cli.files import reading, require_readable_version, writing

log = logging.getLogger(__name__)

FORMAT_VERSION, ABOUT = 1, "graph.json"
_BLOCK_EDGES = 2**22

Arrays = tuple[Task, np.ndarray, np.ndarray, np.ndarray]  # with the features, 2 × E edges and labels


def write_mapped(folder: Path, task: Task, x: np.ndarray, edges: np.ndarray, y: np.ndarray) -> None:
    """Undirected, without self-loops or repeated edges. The folder appears whole or not at all."""
    if len(x) != len(y):
        raise ValueError(f"there are {len(y)} labels for {len(x)} rows of features")
    y = y.astype(np.int64) if task.has_classes else y.astype(np.float32).reshape(len(y), len(task.outputs))
    if task.has_classes and not -1 <= y.min() <= y.max() < len(task.outputs):
        raise ValueError(f"the labels must be from 0 to {len(task.outputs) - 1}, or -1 for none")
    with writing(folder) as draft:
        draft.mkdir()
        np.save(draft / "x.npy", require_finite(x))
        np.save(draft / "y.npy", y)
        links = sp.csr_array((edges[0] != edges[1], tuple(edges)), (len(x), len(x)))
        links = links + links.T
        targets = np.arange(len(x), dtype=links.indices.dtype).repeat(np.diff(links.indptr))
        # Through no map: Windows renames no mapped file, and writing to one on a full disk kills the process.
        with (draft / "edge_index.npy").open("wb") as file:
            header = {"descr": "<i8", "fortran_order": False, "shape": (2, int(links.nnz))}
            np.lib.format.write_array_header_1_0(file, header)
            for ends in (links.indices, targets):
                for block in np.array_split(ends, 1 + len(ends) // _BLOCK_EDGES):
                    file.write(block.astype("<i8").data)
        about = {"format_version": FORMAT_VERSION, "task": TypeAdapter(Task).dump_python(task)}
        (draft / ABOUT).write_text(json.dumps(about))


def read_mapped(folder: Path) -> tuple[Task, Graph]:
    with reading(folder, "Delete it, and convert the graph again."):
        about = json.loads((folder / ABOUT).read_bytes())
        require_readable_version(folder, about["format_version"], FORMAT_VERSION)
        # Copy on write, so that nothing can change the files.
        files = (folder / f"{name}.npy" for name in ("x", "edge_index", "y"))
        x, edges, y = (torch.from_numpy(np.load(file, "c")) for file in files)
        if len(x) != len(y) or (edges.numel() and not 0 <= edges.min() <= edges.max() < len(x)):
            raise ValueError("its arrays do not belong together")
        return TypeAdapter(Task).validate_python(about["task"]), Graph(x=x, edge_index=edges, y=y)


def converted(name: str, sources: Iterable[Path], read: Callable[[], Arrays]) -> tuple[Task, Graph]:
    """From the cache, unless one of the `sources` has changed since."""
    files = sorted(source.resolve() for source in sources)
    place = _digest(FORMAT_VERSION, files)
    state = _digest([(file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    folder = cache_dir() / "converted" / f"{name}-{place}-{state}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.parent / f"{place}.lock"):
        if not folder.exists():
            for outdated in folder.parent.glob(f"*-{place}-*"):
                shutil.rmtree(outdated)
            log.info("Converting %s, once, into %s", name, folder)
            write_mapped(folder, *read())
    return read_mapped(folder)


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:12]


class MappedOpener(Opener):
    """A folder that `write_mapped` made."""

    @staticmethod
    def claims(path: Path) -> bool:
        return (path / ABOUT).is_file() and (path / "edge_index.npy").is_file()

    def load(self, seed: int) -> Dataset:
        task, graph = read_mapped(Path(self.name))
        return Dataset(task, graph, {"random": random_split(graph.y, seed, train=0.5, valid=0.25)})
