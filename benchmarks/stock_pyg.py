"""VecFormer's second stage from stock PyG and torch layers, in fp32: the peer in epoch_speed.py.

    python benchmarks/stock_pyg.py ROOT DATASET vecformer EPOCHS

ROOT is a writable PyG data folder. It prints JSON with the median seconds per epoch after a warm-up one.
"""

import json
import statistics
import sys
import time
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import datasets
from torch_geometric.nn import GATConv

WIDTH, LAYERS, CODES, TOKENS, DROPOUT = 256, 2, 256, 64, 0.3
DATASETS = {
    "pubmed": (datasets.Planetoid, "PubMed"),
    "photo": (datasets.Amazon, "Photo"),
    "computers": (datasets.Amazon, "Computers"),
    "cs": (datasets.Coauthor, "CS"),
    "physics": (datasets.Coauthor, "Physics"),
}


class StockVecFormer(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.embed, self.classify = nn.Linear(features, WIDTH), nn.Linear(WIDTH, classes)
        self.convolutions = nn.ModuleList(GATConv(WIDTH, WIDTH) for _ in range(LAYERS))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(LAYERS))
        self.codebooks = nn.ParameterList(torch.randn(CODES, WIDTH) / WIDTH**0.5 for _ in range(2))
        self.projections = nn.ParameterList(torch.randn(TOKENS, CODES) / CODES**0.5 for _ in range(2))
        self.phi = nn.Linear(2 * WIDTH, 2)
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.dropout = nn.Dropout(DROPOUT)

    def fuse(self, f: Tensor, s: Tensor) -> Tensor:
        alpha_1, alpha_2 = self.phi(torch.cat([f, s], 1)).chunk(2, 1)
        return alpha_1 * f + alpha_2 * s

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h = self.embed(x)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            h = self.dropout(h)
            h = F.relu(norm(h + convolution(h, edge_index)))
        g = self.fuse(*(F.softmax(h @ codes.T, 1) @ codes for codes in self.codebooks))
        f_t, s_t = (mix @ codes for mix, codes in zip(self.projections, self.codebooks, strict=True))
        g_t = self.fuse(f_t.repeat_interleave(TOKENS, 0), s_t.repeat(TOKENS, 1))
        # Four dimensions, or torch would not pick its fused attention kernel.
        q, k, v = (each[None, None] for each in (self.query(g), self.key(g_t), self.value(g_t)))
        return self.classify(self.dropout(F.scaled_dot_product_attention(q, k, v)[0, 0] + g))


def time_epochs(root: str, name: str, model_name: str, epochs: str) -> dict[str, float]:
    loader, folder = DATASETS[name]
    dataset = loader(root, folder)
    graph = dataset[0]
    model = {"vecformer": StockVecFormer}[model_name](dataset.num_features, dataset.num_classes)
    optimiser = torch.optim.Adam(model.parameters())
    train = torch.randperm(graph.num_nodes)[: int(0.6 * graph.num_nodes)]
    stamps = []
    for _ in range(int(epochs) + 1):
        optimiser.zero_grad()
        F.cross_entropy(model(graph.x, graph.edge_index)[train], graph.y[train]).backward()
        optimiser.step()
        stamps.append(time.perf_counter())
    return {
        "seconds_per_epoch": statistics.median(end - start for start, end in pairwise(stamps)),
        "params": sum(parameter.numel() for parameter in model.parameters()),
    }


if __name__ == "__main__":
    print(json.dumps(time_epochs(*sys.argv[1:])))
