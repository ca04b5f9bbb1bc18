"""PyG's SGFormer on random partitions, in fp32: large_graphs.py's peer.

python benchmarks/stock_sgformer.py FOLDER WIDTH BATCH_SIZE
"""

import json
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.loader import RandomNodeLoader
from torch_geometric.nn.models import SGFormer
from torch_geometric.transforms import ToSparseTensor

from vecformer_cli.datasets.mapped import read_mapped


def time_epoch(folder: str, width: str, batch_size: str) -> dict[str, float]:
    task, graph = read_mapped(Path(folder))
    graph.train = torch.rand(len(graph.y)) < 0.5
    model = SGFormer(
        graph.x.shape[1],
        int(width),
        len(task.outputs),
        trans_num_layers=1,
        gnn_num_layers=2,
        trans_dropout=0.3,
        gnn_dropout=0.3,
    )
    optimiser = torch.optim.Adam(model.parameters())
    # Cutting the batches is left out of its time, though not out of ours.
    # A sparse adjacency is PyG's faster path.
    parts = RandomNodeLoader(graph, -(-len(graph.y) // int(batch_size)), shuffle=True)
    batches = list(map(ToSparseTensor(layout=torch.sparse_csr), parts))
    for some in (batches[:1] * 2, batches):  # the first steps warm up
        start = time.perf_counter()
        for batch in some:
            optimiser.zero_grad()
            out = model(batch.x, batch.adj_t, torch.zeros(len(batch.x), dtype=torch.long))
            F.nll_loss(out[batch.train], batch.y[batch.train]).backward()
            optimiser.step()
    return {"seconds_per_epoch": time.perf_counter() - start}


if __name__ == "__main__":
    print(json.dumps(time_epoch(*sys.argv[1:])))
