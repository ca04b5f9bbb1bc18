"""The models from stock PyG and torch layers, in fp32: the peers of speed.py.

    python benchmarks/stock_pyg.py ROOT DATASET MODEL EPOCHS

ROOT is a writable PyG data folder. It prints JSON with the median seconds per epoch after a warm-up one.
MODEL is vecformer, sgformer, graphtrans, or gcn, gat or sage, which with `-sparse` get a sparse adjacency.
"""

import json
import statistics
import sys
import time
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import datasets
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GATConv, GCNConv, SAGEConv
from torch_geometric.nn.models import SGFormer
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import to_dense_batch

WIDTH, LAYERS, CODES, TOKENS, DROPOUT = 256, 2, 256, 64, 0.3
DATASETS = {  # PyG's loader and the folder
    "pubmed": (datasets.Planetoid, "PubMed"),
    "photo": (datasets.Amazon, "Photo"),
    "computers": (datasets.Amazon, "Computers"),
    "cs": (datasets.Coauthor, "CS"),
    "physics": (datasets.Coauthor, "Physics"),
    "nci1": (datasets.TUDataset, "NCI1"),
    "nci109": (datasets.TUDataset, "NCI109"),
}


CONVOLUTIONS = {"gcn": partial(GCNConv, cached=True), "gat": GATConv, "sage": SAGEConv}


class StockGNN(nn.Module):
    def __init__(self, features: int, classes: int, width: int = WIDTH, kind: str = "gat") -> None:
        super().__init__()
        self.embed, self.classify = nn.Linear(features, width), nn.Linear(width, classes)
        self.convolutions = nn.ModuleList(CONVOLUTIONS[kind](width, width) for _ in range(LAYERS))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(LAYERS))
        self.dropout = nn.Dropout(DROPOUT)

    def encode(self, graph: Data) -> Tensor:
        h = self.embed(graph.x)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            h = self.dropout(h)
            h = F.relu(norm(h + convolution(h, graph.get("adj_t", graph.edge_index))))
        return h

    def hidden(self, graph: Data) -> Tensor:
        return self.encode(graph)

    def forward(self, graph: Data) -> Tensor:
        return self.classify(self.dropout(self.hidden(graph)))


class StockSGFormer(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.net = SGFormer(
            features, WIDTH, classes, 1, trans_dropout=DROPOUT, gnn_num_layers=LAYERS, gnn_dropout=DROPOUT
        )

    def forward(self, graph: Data) -> Tensor:
        return self.net(graph.x, graph.edge_index, graph.edge_index.new_zeros(len(graph.x)))


class StockVecFormer(StockGNN):
    def __init__(self, features: int, classes: int, width: int = WIDTH) -> None:
        super().__init__(features, classes, width)
        self.codebooks = nn.ParameterList(torch.randn(CODES, width) / width**0.5 for _ in range(2))
        self.projections = nn.ParameterList(torch.randn(TOKENS, CODES) / CODES**0.5 for _ in range(2))
        self.phi = nn.Linear(2 * width, 2)
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))

    def quantise(self, h: Tensor) -> list[Tensor]:
        return [F.softmax(h @ codes.T, 1) @ codes for codes in self.codebooks]

    def fuse(self, f: Tensor, s: Tensor) -> Tensor:
        alpha_1, alpha_2 = self.phi(torch.cat([f, s], 1)).chunk(2, 1)
        return alpha_1 * f + alpha_2 * s

    def hidden(self, graph: Data) -> Tensor:
        g = self.fuse(*self.quantise(self.encode(graph)))
        f_t, s_t = (mix @ codes for mix, codes in zip(self.projections, self.codebooks, strict=True))
        g_t = self.fuse(f_t.repeat_interleave(TOKENS, 0), s_t.repeat(TOKENS, 1))
        # Four dimensions, or torch would not pick its fused attention kernel.
        q, k, v = (each[None, None] for each in (self.query(g), self.key(g_t), self.value(g_t)))
        return F.scaled_dot_product_attention(q, k, v)[0, 0] + g


class StockGraphTrans(nn.Module):
    """The small NCI model: 5 GCN layers and 3 transformer layers of width 128, on padded batches."""

    def __init__(self, features: int, classes: int, width: int = 128, dropout: float = 0.1) -> None:
        super().__init__()
        self.embed, self.project = nn.Linear(features, width), nn.Linear(width, width)
        self.convolutions = nn.ModuleList(GCNConv(width, width) for _ in range(5))
        self.after = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(dropout)) for _ in self.convolutions
        )
        self.cls, self.norm = nn.Parameter(torch.randn(width)), nn.LayerNorm(width)
        self.transformer = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(width, 4, 2 * width, dropout, batch_first=True), 3, nn.LayerNorm(width)
        )
        self.classify = nn.Linear(width, classes)

    def forward(self, graphs: Data) -> Tensor:
        h = self.embed(graphs.x)
        for convolution, after in zip(self.convolutions, self.after, strict=True):
            h = after(convolution(h, graphs.edge_index))
        nodes, is_real = to_dense_batch(self.project(h), graphs.batch)
        tokens = self.norm(torch.cat([self.cls.expand(len(nodes), 1, -1), nodes], 1))
        is_padding = ~F.pad(is_real, (1, 0), value=True)
        return self.classify(self.transformer(tokens, src_key_padding_mask=is_padding)[:, 0])


def time_epochs(root: str, name: str, model_name: str, epochs: str) -> dict[str, float]:
    loader, folder = DATASETS[name]
    dataset = loader(root, folder)
    kinds: dict[str, Any] = {
        "vecformer": StockVecFormer,
        "sgformer": StockSGFormer,
        "graphtrans": StockGraphTrans,
    }
    kind = kinds.get(model_name) or partial(StockGNN, kind=model_name.removesuffix("-sparse"))
    model = kind(dataset.num_features, dataset.num_classes)
    optimiser = torch.optim.Adam(model.parameters())
    train: Tensor | slice = slice(None)
    if len(dataset) == 1:
        graph = (
            ToSparseTensor(layout=torch.sparse_csr)(dataset[0])
            if model_name.endswith("-sparse")
            else dataset[0]
        )
        batches, train = [graph], torch.randperm(len(dataset.y))[: int(0.6 * len(dataset.y))]
    else:
        batches = DataLoader(dataset.shuffle()[:0.8], batch_size=128, shuffle=True)
    stamps = []
    for _ in range(int(epochs) + 1):
        for batch in batches:
            optimiser.zero_grad()
            F.cross_entropy(model(batch)[train], batch.y[train]).backward()
            optimiser.step()
        stamps.append(time.perf_counter())
    return {
        "seconds_per_epoch": statistics.median(end - start for start, end in pairwise(stamps)),
        "params": sum(parameter.numel() for parameter in model.parameters()),
    }


if __name__ == "__main__":
    print(json.dumps(time_epochs(*sys.argv[1:])))
