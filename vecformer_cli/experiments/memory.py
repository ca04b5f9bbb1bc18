"""Refuses a job that cannot fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from vecformer_cli.core import VecformerError, Widths
from vecformer_cli.datasets.base import Dataset
from vecformer_cli.experiments.plan import Plan

SMALLEST_WIDTH = 8


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    process = psutil.Process()
    free, used = [psutil.virtual_memory().available], process.memory_info()
    # A container, a batch system or ulimit may allow less than the machine has.
    with suppress(OSError, ValueError):
        free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    with suppress(AttributeError):
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(limit - used.vms)
    return min(free)


def needed_bytes(nodes: int, edges: int, features: int, width: int, layers: int, codes: int) -> int:
    """About the least that a whole-graph step takes, from the peaks of the built-in models."""
    vectors_per_node = 3 + 3 * layers + (12 if codes else 0)
    weights = width * (features * (2 if codes else 1) + layers * width)
    return 4 * nodes * (width * vectors_per_node + 2 * codes) + 64 * edges + 20 * weights


def require_memory(plan: Plan, dataset: Dataset, features: Widths, device: torch.device) -> None:
    options, free = plan.model_options(), free_bytes(device)
    if dataset.batch_source != "whole-graph" or "hidden" not in options:
        return
    graph = (len(dataset.graph.x), dataset.graph.num_edges, features.node)
    width, layers, codes = options["hidden"], options.get("layers", 1), sum(options.get("codes", ()))
    if (needed := needed_bytes(*graph, width, layers, codes)) <= free:
        return
    widths = [2**power for power in range(14, 2, -1) if SMALLEST_WIDTH <= 2**power <= width]
    ways = {f"--hidden {each}": (each, layers, codes) for each in widths if each >= 32}
    if codes:
        ways |= {f"--hidden {each} --codes 32": (each, layers, 64) for each in widths if each >= 32}
    ways |= {f"--model gcn --layers 2 --hidden {each}": (each, 2, 0) for each in widths}
    # With room to spare, as the estimate is a low one.
    fitting = next((flags for flags, shape in ways.items() if 2 * needed_bytes(*graph, *shape) <= free), None)
    raise VecformerError(
        f"{plan.model_name} needs at least {needed / 2**30:,.1f} GB for {graph[0]:,} nodes and {graph[1]:,} "
        f"edges, and {free / 2**30:,.1f} GB is free on {device}. "
        + (
            f"It would fit with {fitting}."
            if fitting
            else "Even --hidden 8 would not fit: use fewer nodes or features."
        )
    )
