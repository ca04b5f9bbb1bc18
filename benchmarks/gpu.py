"""A VecFormer epoch on a GPU, beside the same model on stock PyG: eager or compiled, in fp32 or bf16.

python benchmarks/gpu.py --data-dir DIR
"""

import json
import os
import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import torch
import torch.nn.functional as F
import typer
from epoch_speed import NODE_SETS, VECFORMER, in_python, require_same_size
from measure import RESULTS, machine
from stock_pyg import StockVecFormer
from torch_geometric.data import Data

from vecformer_cli.datasets.base import find_loader

EPOCHS, WARM_UP = 60, 10
OURS = {  # the precision and VECFORMER_CUDA
    "bf16": ("bf16", "triton,graphs"),
    "fp32": ("fp32", "triton,graphs"),
    "bf16, no graphs": ("bf16", "triton"),
    "bf16, no Triton": ("bf16", "graphs"),
    "bf16, neither": ("bf16", ""),
}
STOCK = {  # whether it is in bf16, and the mode that it is compiled in
    "eager fp32": (False, None),
    "eager bf16": (True, None),
    "compiled bf16": (True, "default"),
    "compiled bf16, CUDA graphs": (True, "reduce-overhead"),
}


def stock_epoch(graph: Data, bf16: bool, mode: str | None) -> dict[str, Any]:
    model = StockVecFormer(graph.num_features, int(graph.y.max()) + 1).cuda()
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    torch.compiler.reset()
    forward = torch.compile(model, mode=mode) if mode else model
    train, stamps = torch.randperm(len(graph.y), device="cuda")[: int(0.6 * len(graph.y))], []
    for _ in range(EPOCHS):
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, bf16):
            loss = F.cross_entropy(forward(graph)[train], graph.y[train])
        loss.backward()
        optimiser.step()
        torch.cuda.synchronize()
        stamps.append(time.perf_counter())
    seconds = statistics.median(end - start for start, end in pairwise(stamps[WARM_UP:]))
    return {"seconds": seconds, "params": sum(each.numel() for each in model.parameters())}


def race(name: str, data_dir: Path) -> dict[str, Any]:
    ours, stock = {}, {}
    for form, (precision, os.environ["VECFORMER_CUDA"]) in OURS.items():
        settings = VECFORMER | {"epochs": EPOCHS, "precision": precision}
        result, with_validation = in_python(name, data_dir, gpu=0, **settings)
        ours[form] = {
            "seconds": result.seconds_per_epoch,
            "with_validation": with_validation,
            "valid_accuracy": result.metrics["valid"]["accuracy"],
        }
    loader = find_loader(name)
    own = loader(name, loader.options_class(), data_dir).load(0).graph
    graph = Data(own.x.to_dense().float(), own.edge_index, y=own.y).cuda()
    for form, how in STOCK.items():
        require_same_size(result.params, peer := stock_epoch(graph, *how))
        stock[form] = peer["seconds"]
    return {"ours": ours, "stock": stock, "ratio": min(stock.values()) / ours["bf16"]["seconds"]}


def main(
    data_dir: Annotated[Path, typer.Option()],
    datasets: str = ",".join(NODE_SETS),
    out: Path = RESULTS / "gpu.json",
) -> None:
    record = {"machine": machine() | {"gpu": torch.cuda.get_device_name()}}
    for name in datasets.split(","):
        record[name] = race(name, data_dir)
        print(name, record[name], flush=True)
        out.write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    typer.run(main)
