"""The device, the precision and the allocator that a job runs with."""

import ctypes
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import psutil
import torch
from llvmlite.binding import get_host_cpu_features

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.ops.cuda import is_asked_for
from vecformer_cli.ops.dense import varying_shapes

log = logging.getLogger(__name__)

FEWEST_NODES_FOR_BF16 = 4096
_KEPT_BYTES = 64 << 20
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = 1, -1, -3, -4  # glibc's malloc.h


@dataclass(frozen=True)
class Machine:
    device: torch.device
    precision: str
    in_batches: bool = False

    @property
    def bf16(self) -> bool:
        return self.precision == "bf16"

    def for_training(self, task: Task, nodes: int) -> Self:
        """`auto` trains in bf16 only where that was measured to be faster and to cost no accuracy."""
        pays = self.device.type == "cpu" and nodes >= FEWEST_NODES_FOR_BF16 and _has_native_bf16()
        is_chosen = self.precision == "auto" and pays and task.has_classes
        return replace(self, precision="bf16") if is_chosen else self

    @contextmanager
    def forward_pass(self) -> Iterator[None]:
        autocast = torch.autocast(self.device.type, torch.bfloat16, self.bf16, self.device.type == "cpu")
        with autocast, varying_shapes(self.in_batches):
            yield

    def __str__(self) -> str:
        return f"{self.device}, {'bf16' if self.bf16 else 'fp32'}"


def _has_native_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and bool(get_host_cpu_features().get("avx512bf16"))


def choose_device(gpu: int | None) -> torch.device:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if gpu is None:
        if count:
            log.info("Running on the CPU. Add --gpu 0 to use the GPU.")
        return torch.device("cpu")
    if gpu < 0:
        raise VecformerError(f"--gpu {gpu} is not a GPU's index. Leave --gpu out to run on the CPU.")
    if not count:
        log.warning("--gpu %d: CUDA is not available on this machine, so this runs on the CPU.", gpu)
        return torch.device("cpu")
    if gpu >= count:
        raise VecformerError(f"There is no GPU {gpu}: this machine's are numbered 0 to {count - 1}.")
    return torch.device("cuda", gpu)


@contextmanager
def running_on(machine: Machine) -> Iterator[None]:
    """Set the process up for fast, repeatable epochs, and put it back afterwards."""
    try:
        with _repeatable_cuda() if machine.device.type == "cuda" else _reused_memory():
            yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise VecformerError(
                f"Out of memory on {machine.device}. Add --batching sampled, or lower --batch-size or "
                "--hidden."
            ) from error
        operation, is_unrepeatable, _ = str(error).partition(" does not have a deterministic implementation")
        if is_unrepeatable and machine.device.type == "cuda":
            raise VecformerError(
                f"This model uses {operation}, whose results torch cannot repeat on a GPU. To accept that, "
                "set the environment variable VECFORMER_CUDA=unrepeatable."
            ) from error
        raise


@contextmanager
def _reused_memory() -> Iterator[None]:
    """glibc hands each large tensor back to the kernel, and faulting it in again can triple an epoch."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, before = ctypes.CDLL(None), psutil.Process().memory_info().rss
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)  # never
    libc.mallopt(_M_MXFAST, 0)  # small freed blocks would otherwise keep large ones from merging
    try:
        yield
    finally:  # the values that glibc's own tuning settles on
        libc.mallopt(_M_MXFAST, 128)
        libc.mallopt(_M_MMAP_MAX, 65_536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        if psutil.Process().memory_info().rss - before > _KEPT_BYTES:  # a small job will soon come again
            libc.malloc_trim(0)


@contextmanager
def _repeatable_cuda() -> Iterator[None]:
    """CUDA's scatter sums add in any order unless told otherwise.

    So does attention's backward pass, and torch changes that one only without `warn_only`.
    """
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was_on = torch.are_deterministic_algorithms_enabled()
    warned_only = torch.is_deterministic_algorithms_warn_only_enabled()
    filled = torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(not is_asked_for("unrepeatable"))
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]  # none is read
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=warned_only)
        torch.utils.deterministic.fill_uninitialized_memory = filled  # type: ignore[attr-defined]
