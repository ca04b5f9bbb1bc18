"""The processes that torchrun starts. The first runs the command and writes; the others do what it sends."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from vecformer_cli.core import VecformerError

LONGEST_WAIT = timedelta(days=7)  # for a whole run of another's; a process that dies is noticed at once
_training_together = False


class _Dismissed(Exception):
    """The first process has ended its command."""


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def place() -> tuple[int, int]:
    """This process's rank, and how many are training one model with it."""
    return (dist.get_rank(), size()) if _training_together else (0, 1)


def own_device(first_device: torch.device) -> torch.device:
    """On each machine the processes take the GPUs from the first process's on."""
    if first_device.type != "cuda":
        return first_device
    if (index := first_device.index + int(os.environ.get("LOCAL_RANK", 0))) >= torch.cuda.device_count():
        raise VecformerError(f"There is no GPU {index}. Lower --nproc-per-node or --gpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@contextmanager
def joined() -> Iterator[bool]:
    """Yields True to the first process. To the others it yields False, once the first has left the block."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield True
        return
    store, rank, count = next(dist.rendezvous("env://"))
    # torchrun's store outlives a restart, and would hand out the addresses of the dead.
    store = dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, timeout=LONGEST_WAIT, store=store, rank=rank, world_size=count)
    if rank:
        with suppress(_Dismissed):
            while True:
                work, *arguments = from_first()
                work(*arguments)
        _leave()
        yield False
        return
    try:
        yield True
    except (SystemExit, VecformerError) as error:
        # After any other fault, or torch's own, the others may be anywhere, and torchrun stops them.
        if not isinstance(error.__cause__, RuntimeError):
            _leave()
        raise
    _leave()


def _leave() -> None:
    if not dist.get_rank():
        from_first(_Dismissed)
    gc.collect()  # whatever still held the group would end it during Python's exit, and abort
    dist.destroy_process_group()


def from_first(value: Any = None) -> Any:
    """Every process calls this, and gets what the first gave."""
    box = [value]
    dist.broadcast_object_list(box, 0, device=torch.device("cpu"))
    if box[0] is _Dismissed and dist.get_rank():
        raise _Dismissed
    return box[0]


def send(work: Callable[..., Any], *arguments: Any) -> None:
    """Have the other processes call a module's function."""
    from_first((work, *arguments))


def spread[T](work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`map`, with each process taking every n-th item, alone."""
    if size() == 1:
        return list(map(work, items))
    send(_do_share, work, items)
    return _do_share(work, items)


def _do_share[T](work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    shares: list[Any] = [None] * size()
    dist.all_gather_object(shares, list(map(work, items[dist.get_rank() :: size()])))
    return [shares[number % size()][number // size()] for number in range(len(items))]


@contextmanager
def training_together() -> Iterator[None]:
    global _training_together
    _training_together = True
    try:
        yield
    finally:
        _training_together = False


class _Parameters(nn.Module):
    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.held = nn.ParameterList(parameters)

    def forward(self, loss: Tensor) -> Tensor:
        return loss


def averaging(parameters: list[nn.Parameter]) -> Callable[[Tensor], Tensor]:
    """Pass a loss through this, and its backward pass averages these gradients over the processes.

    One per parameter group, as an objective may step several in turn.
    """
    return DistributedDataParallel(_Parameters(parameters), find_unused_parameters=True)


def agree_on(module: nn.Module, figures: dict[str, float]) -> dict[str, float]:
    """Give all the first's buffers, such as BatchNorm's statistics. Returns each figure's mean."""
    for buffer in module.buffers():
        dist.broadcast(buffer, 0)
    everyones: list[Any] = [None] * size()
    dist.all_gather_object(everyones, figures)
    return {
        name: sum(each.get(name, value) for each in everyones) / size() for name, value in figures.items()
    }
