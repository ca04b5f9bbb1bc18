"""Runs kernels that release the GIL on torch's own threads."""

import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import torch

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# After each operation torch's OpenMP threads spin for milliseconds, and other threads get half a core.
_open_mp_parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None) if sys.platform == "linux" else None


def in_threads[T](work: Callable[[slice], T], size: int, block: int = 1) -> list[T]:
    """`work` on one range of whole blocks per thread. The ranges are fixed, so sums come out the same."""
    blocks = -(-size // block)
    threads = max(1, min(torch.get_num_threads(), blocks))
    bounds = [min(blocks * thread // threads * block, size) for thread in range(threads + 1)]
    ranges = [slice(*pair) for pair in pairwise(bounds)]
    if threads == 1:
        return [work(ranges[0])]
    if not _open_mp_parallel:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, ranges))
    waiting, results, faults = enumerate(ranges), {}, []

    def take_turns(_: object) -> None:
        try:
            for number, part in waiting:
                results[number] = work(part)
        except BaseException as fault:  # ctypes would print it and go on
            faults.append(fault)

    _open_mp_parallel(_Task(take_turns), None, torch.get_num_threads(), 0)
    if faults:
        raise faults[0]
    return [results[number] for number in range(threads)]
