"""The least that a stage-2 epoch could take on this machine. Part of speed.py.

It is the matrix products' operations over the measured rate of one large product, plus bytes over that
of a copy. The bytes are those of the tensors that the backward pass needs, and as many for their
gradients, each written once and read once. Sparse products and the token kernel count as free.
"""

import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

import torch
from epoch_speed import NODE_SETS, VECFORMER
from measure import Race
from torch.utils.flop_counter import FlopCounterMode

from vecformer_cli import experiments
from vecformer_cli.datasets.base import Subset
from vecformer_cli.estimators.network import Network
from vecformer_cli.ops.dense import linear


def work_of_an_epoch(network: Network, train: Subset) -> tuple[int, int]:
    """Operations and bytes."""
    (batch,), saved = network.source.batches(train, training=True), {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        saved[tensor.data_ptr()] = tensor.nbytes * (4 if tensor.requires_grad else 1)
        return tensor

    with FlopCounterMode(display=False) as counter:
        with (
            network.training_machine.forward_pass(),
            torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
        ):
            logits = network.model.train()(batch, batch.rows).logits
        logits.sum().backward()
    return counter.get_total_flops(), sum(saved.values())


def floors(data_dir: Path) -> Iterator[Race]:
    for name in NODE_SETS:
        with tempfile.TemporaryDirectory() as folder:
            result = experiments.finetune(
                dataset=name, data_dir=data_dir, out=folder, settings=VECFORMER | {"pretrain.epochs": 1}
            )
            setup = result.set_up()
        network = setup.estimator
        assert isinstance(network, Network)
        if name == NODE_SETS[0]:
            square = torch.randn(
                2048, 2048, dtype=torch.bfloat16 if network.training_machine.bf16 else torch.float32
            )
            source, target = torch.ones(2, 2**26)
            rate = 2 * 2048**3 / min(timeit.repeat(lambda: linear(square, square), number=1))  # noqa: B023
            bandwidth = 2 * source.nbytes / min(timeit.repeat(lambda: target.copy_(source), number=1))  # noqa: B023
            yield from (
                Race("matrix rate", rate / 1e9, unit="GFLOP/s"),
                Race("bandwidth", bandwidth / 1e9, unit="GB/s"),
            )
        operations, moved = work_of_an_epoch(network, setup.data.subsets["train"])
        floor = operations / rate + moved / bandwidth
        yield Race(f"{name}: floor for {operations / 1e9:.0f} GFLOP and {moved / 1e6:.0f} MB", floor)
        yield Race(f"{name}: stage-2 epoch over its floor", result.seconds_per_epoch / floor, unit="times")
