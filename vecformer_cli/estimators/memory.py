"""Chooses between the whole graph and batches by the memory at hand, and refuses what fits neither way."""

import logging
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import scipy.sparse as sp
import torch

from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.base import Dataset
from vecformer_cli.datasets.encoded import EncodedData
from vecformer_cli.datasets.tabular.features import NodeFeatures
from vecformer_cli.estimators.architecture import all_stages, model_options, name_of, objective_of, parts_of
from vecformer_cli.models.presets import BATCHED_DEFAULTS, whole_graph_defaults
from vecformer_cli.settings.request import Request
from vecformer_cli.settings.resolved import Settings
from vecformer_cli.training.batches import NodeBatchOptions
from vecformer_cli.training.node_batches import Partitions, Sampled

log = logging.getLogger(__name__)

WIDTHS = [2**power for power in range(14, 2, -1)]
SAMPLED_ROWS = 1000  # enough to tell how full a matrix is
ROOM = 2  # the estimate is a low one, so a choice leaves this factor to spare


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    process = psutil.Process()
    free, used = [psutil.virtual_memory().available], process.memory_info()
    # A container, a batch system or ulimit may allow less than the machine has.
    with suppress(OSError, ValueError):
        free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss + used.shared)
    with suppress(AttributeError):
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(limit - used.vms)
    return min(free)


def _feature_bytes(dataset: Dataset, features: int) -> float:
    """Per node: its scaled features and dropout's copy, and if they are sparse, their places both ways."""
    x, table = dataset.graph.x, dataset.fitted_features
    entries = len(x.values()) / len(x) if x.is_sparse_csr else float(features)
    if isinstance(table, NodeFeatures):  # `x` is not made yet, and a category will fill one of its columns
        entries = min(dataset.columns, features) or features
        if table.matrix:
            some = table.matrix.values[:: max(len(x) // SAMPLED_ROWS, 1)]
            filled = some.count_nonzero() if sp.issparse(some) else np.count_nonzero(some)
            entries = max(entries - some.shape[1], 0) + filled / some.shape[0]
    return min(8 * features, 32 * entries)


def needed_bytes(
    dataset: Dataset,
    features: int,
    batches: NodeBatchOptions,
    width: int,
    layers: int,
    codes: int,
    footprint: float = 1,
) -> int:
    """About the least that a step takes, from the peaks of the built-in models."""
    nodes, edges, gathered = len(dataset.graph.x), dataset.graph.num_edges, 0
    if batches.batching == "partitions":
        share = min((batches.batch_size or Partitions.default_size) / nodes, 1)
        nodes, edges = int(nodes * share), int(edges * share**2)
    elif batches.batching == "sampled":
        seeds = min(batches.batch_size or Sampled.default_size, nodes)
        reached = seeds * math.prod(1 + min(fanout, edges // nodes) for fanout in batches.fanouts[:layers])
        nodes, edges, gathered = seeds, min(reached, edges), min(reached, nodes)
    vectors = nodes * (3 + 3 * layers + (12 if codes else 0)) + 3 * gathered
    weights = width * (features * (2 if codes else 1) + layers * width)
    model = 4 * (vectors * width + 2 * nodes * codes) + 64 * edges + 20 * weights
    inputs = max(nodes, gathered) * _feature_bytes(dataset, features)
    if "edge_attr" in dataset.graph:
        inputs += 4 * dataset.graph.edge_attr.numel()
    return round(footprint * model + inputs)


def batching_of(settings: Settings) -> str | None:
    """How one graph reaches a network. None for other kinds of data and of model."""
    batches = settings.sections.get("batches")
    return batches.batching if isinstance(batches, NodeBatchOptions) else None


def settle_batching(settings: Settings, data: EncodedData, request: Request) -> Settings:
    """With the defaults that go with the choice."""
    if batching_of(settings) is None or not (settings.trains or batching_of(settings) == "auto"):
        return settings
    batches, dataset, device = settings["batches"], data.dataset, request.device
    options, features, free = model_options(settings), data.encoding.features.node, free_bytes(device)
    shape = options.get("hidden", 1), options.get("layers", 1), sum(options.get("codes", ()))
    objectives = [objective_of(stage).footprint for stage in all_stages(settings).values() if settings.trains]
    footprint = max(part.footprint for part in parts_of(settings).values()) * max(objectives, default=1)

    def need(shape: tuple[int, int, int] = shape, **changes: object) -> int:
        return needed_bytes(dataset, features, batches.model_copy(update=changes), *shape, footprint)

    if "edge_attr" in dataset.graph:
        if batches.batching not in ("auto", "whole"):
            raise VecformerError("A graph with edge features trains only whole. Leave out --batching.")
        batches = batches.model_copy(update={"batching": "whole"})
    if batches.batching == "auto":
        reasons = {
            "as --batch-size is given": batches.batch_size,
            "so that the processes share the work": request.processes > 1,
            f"as the whole graph needs over {_gb(need())} of the {_gb(free)} that are free": ROOM * need()
            > free,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            log.info("Working in batches, %s. --batching overrides that.", reason)
        batches = batches.model_copy(update={"batching": "sampled" if reason else "whole"})
    if need() <= free:
        columns = dataset.columns or dataset.graph.x.shape[1]
        defaults = whole_graph_defaults(columns) if batches.batching == "whole" else BATCHED_DEFAULTS
        return settings.with_values({"batches.batching": batches.batching}).with_defaults(defaults)
    width, layers, codes = shape
    ways = {}
    if "edge_attr" not in dataset.graph:
        ways["--batching sampled"] = need(batching="sampled")
        ways["--batching sampled --batch-size 128"] = need(batching="sampled", batch_size=128)
    ways |= {f"--hidden {each}": need((each, layers, codes)) for each in WIDTHS if 32 <= each < width}
    ways |= {
        f"--model gcn --layers 2 --hidden {each}": need((each, 2, 0)) for each in WIDTHS if each <= width
    }
    fitting = next((flags for flags, needed in ways.items() if ROOM * needed <= free), None)
    raise VecformerError(
        f"{name_of(settings)} needs at least {_gb(need())} for {len(dataset.graph.x):,} nodes and "
        f"{dataset.graph.num_edges:,} edges, and {_gb(free)} is free on {device}. "
        + (f"It would fit with {fitting}." if fitting else "Even --hidden 8 is too much: use fewer features.")
    )


def _gb(size: int) -> str:
    return f"{size / 2**30:,.1f} GB"
