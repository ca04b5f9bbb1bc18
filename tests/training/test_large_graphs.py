"""Sampled and partitioned batches, prediction layer by layer, and the large benchmarks' files."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from conftest import SMALL, assert_same_run, generated_arrays, interrupted, load, model_with, reopened
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Data

from vecformer_cli import experiments
from vecformer_cli.core import Batch, Task, Widths
from vecformer_cli.datasets import summaries
from vecformer_cli.datasets.base import Subset
from vecformer_cli.datasets.mapped import write_mapped
from vecformer_cli.estimators import memory
from vecformer_cli.ops import spill
from vecformer_cli.training import layerwise
from vecformer_cli.training.batches import NodeBatchOptions
from vecformer_cli.training.node_batches import Partitions, Sampled
from vecformer_cli.training.subgraphs import Subgraphs

CPU = torch.device("cpu")
BATCHES = [("--batching", "sampled", "--batch-size", 32), ("--batching", "partitions", "--batch-size", 60)]


def random_graph(seed, *, weighted=False, sparse=False, nodes=40):
    """Directed, with isolated nodes and a hub."""
    torch.manual_seed(seed)
    edges = torch.cat(
        [torch.randint(nodes - 3, (2, 90)), torch.stack([torch.arange(25), torch.zeros(25).long()])], 1
    )
    edges, x = edges[:, edges[0] != edges[1]], torch.randn(nodes, 5).relu()
    weights = torch.rand(edges.shape[1]) + 0.5 if weighted else None
    return Data(x.to_sparse_csr() if sparse else x, edges, y=torch.arange(nodes) % 3, edge_weight=weights)


@pytest.mark.parametrize("model", ["gcn", "gat", "sage", "gin", "mlp", "vecformer"])
@pytest.mark.parametrize(
    ("layers", "weighted", "sparse"), [(1, False, True), (3, True, False), (2, False, False)]
)
def test_parts_of_a_graph_give_the_whole_graphs_result(model, layers, weighted, sparse, device, monkeypatch):
    monkeypatch.setattr(layerwise, "BLOCK_NUMBERS", 600)
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 0)
    graph, rows = random_graph(layers, weighted=weighted, sparse=sparse), torch.arange(39, -1, -3)
    net = (
        model_with(Widths(5), Task.of_classes("abc"), model=model, hidden=8, layers=layers).to(device).eval()
    )
    whole = graph.clone().to(device)
    graph.structure, graph.own_columns = torch.randn(40, summaries.WIDTH), 5
    extras = {"structure": graph.structure.to(device)}
    expected = net(Batch(whole.x, whole.edge_index, edge_weight=whole.edge_weight, extras=extras)).logits
    every_neighbour = Sampled(net, device, NodeBatchOptions(fanouts=99, batch_size=5))
    for source, training in [
        (every_neighbour, False),
        (every_neighbour, True),
        (Partitions(net, device, NodeBatchOptions()), True),
    ]:
        graph.group = torch.arange(40)
        with torch.no_grad():
            batches = list(source.batches(Subset(graph, rows), training=training))
            got, nodes = (
                torch.cat([net(batch, batch.rows).logits for batch in batches]),
                torch.cat([batch.group for batch in batches]),
            )
        assert nodes.tolist() == rows.tolist() or (
            training and sorted(nodes.tolist()) == sorted(rows.tolist())
        )
        assert_close(got, expected[nodes], atol=2e-5, rtol=1e-4)


@given(st.integers(0, 99), st.integers(1, 6))
def test_sampled_edges_are_distinct_real_edges_that_weigh_as_much_as_all(seed, fanout):
    graph = random_graph(seed).coalesce()
    graph.x = torch.arange(40.0)[:, None]
    batch = Subgraphs(Batch(graph.x, graph.edge_index), CPU).around(np.array([7, 0, 39]), [fanout, 2])
    nodes = batch.x[:, 0].long()
    edges = list(map(tuple, nodes[batch.edge_index].T.tolist()))
    assert nodes[:3].tolist() == [7, 0, 39] and len(set(nodes.tolist())) == len(nodes)
    assert len(set(edges)) == len(edges) and set(edges) <= set(map(tuple, graph.edge_index.T.tolist()))
    degree, inner = graph.edge_index[1].bincount(minlength=40)[nodes], batch.reach[1][0]
    assert batch.edge_index[1].bincount(minlength=3)[:3].tolist() == degree[:3].clamp(max=fanout).tolist()
    assert_close(batch.edge_index[1].bincount(batch.edge_weight, inner).float(), degree[:inner].float())


def test_every_neighbour_is_equally_likely():
    star = Subgraphs(
        Batch(torch.arange(8.0)[:, None], torch.stack([torch.arange(1, 8), torch.zeros(7).long()])), CPU
    )
    torch.manual_seed(0)
    drawn = torch.cat([star.around(np.array([0]), [3]).x[1:, 0] for _ in range(1400)]).long().bincount()[1:]
    assert (abs(drawn - 600) < 70).all()


def test_partitions_hold_every_node_once_and_the_edges_within():
    graph = random_graph(0).coalesce()
    graph.x = torch.arange(40.0)[:, None]
    net = model_with(Widths(1), Task.of_classes("ab"), model="gcn")
    parts = list(
        Partitions(net, CPU, NodeBatchOptions(batch_size=10)).batches(
            Subset(graph, torch.arange(12)), training=True
        )
    )
    assert sorted(torch.cat([part.x[:, 0] for part in parts]).tolist()) == list(range(40)) and len(parts) == 4
    for part in parts:
        nodes = part.x[:, 0].long()
        inside = graph.edge_index[:, torch.isin(graph.edge_index, nodes).all(0)]
        assert sorted(nodes[part.edge_index].T.tolist()) == sorted(inside.T.tolist())
        assert part.y.tolist() == (nodes[:3] % 3).tolist()


@pytest.mark.parametrize("batches", BATCHES)
def test_both_stages_learn_in_batches_and_predict_as_the_whole_graph(cli, graph, batches, device):
    gpu = ("--gpu", 0) * (device.type == "cuda")
    result = cli.json(
        "finetune", "--dataset", graph, *SMALL, *batches, "--epochs", 15, "--lr", 0.01, *gpu, "--out", "run"
    )
    assert result["metrics"]["test"]["accuracy"] > 0.85
    for verb in (experiments.predict, experiments.embed):
        pd.testing.assert_frame_equal(verb("run"), verb("run", batching="whole"), atol=1e-4)


@pytest.mark.parametrize("batches", BATCHES)
def test_a_model_with_attention_between_nodes_says_what_it_does_instead(cli, graph, batches):
    result = cli.json(
        "finetune",
        "--dataset",
        graph,
        "--model",
        "graphtrans-gcn",
        "--hidden",
        8,
        "--epochs",
        2,
        *batches,
        "--out",
        "run",
    )
    assert "cannot be run layer by layer" in cli("predict", "run").stderr
    assert cli.json("evaluate", "run")["metrics"] == result["metrics"]


def test_resuming_sampled_training_is_exact(cli, graph):
    arguments = {
        "dataset": graph,
        "hidden": 8,
        "codes": 4,
        "tokens": 2,
        "batch_size": 40,
        "fanouts": "2",
        "epochs": 3,
        "pretrain": {"epochs": 2},
    }
    experiments.finetune(out="whole", **arguments)
    interrupted(("finetune", 2), out="broken", **arguments)
    experiments.finetune(out="broken", resume=True)
    assert_same_run("whole", "broken")


def test_the_memory_at_hand_decides_and_the_command_says_so(cli, monkeypatch):
    np.savez("graph.npz", **generated_arrays(nodes=20_000))
    arguments = ("finetune", "--dataset", "graph.npz", "--model", "gcn", "--hidden", 16, "--epochs", 1)
    assert "whole graph" in cli(*arguments, "--out", "run").stderr
    monkeypatch.setattr(memory, "free_bytes", lambda device: 14 << 20)
    assert "would fit with --batching sampled" in cli.error(*arguments, "--batching", "whole")
    for outcome in (cli(*arguments), cli("predict", "run", "--dataset", "graph.npz")):
        assert outcome.code == 0 and "Working in batches, as the whole graph needs" in outcome.stderr


class Waits(TorchDispatchMode):
    """Notes the operations whose result a GPU would have to send back before the next can start."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        is_indexing_by_numbers = operation is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in arguments[1]
        )
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if waits and not is_indexing_by_numbers and "output_size" not in (keywords or {}):
            self.seen.add(str(operation))
        return operation(*arguments, **(keywords or {}))


@pytest.mark.parametrize("batching", ["whole", "sampled", "partitions"])
def test_a_step_never_reads_a_value_back(cli, graph, batching):
    cli.json("finetune", "--dataset", graph, *SMALL, "--dropout", 0, "--batching", batching, "--out", "run")
    network, data = reopened("run")
    for stage, batches in {
        "pretrain": network.source.unlabelled_batches,
        "finetune": lambda rows: network.source.batches(rows, training=True),
    }.items():
        trainer = network.trainer(stage, data.subsets["valid"])
        first, second = (next(iter(batches(data.subsets["train"]))) for _ in range(2))
        trainer.objective.train()
        trainer._take_step(first)
        with Waits() as waits:
            trainer._take_step(second)
        assert not waits.seen


def write_ogb(folder, split, **parts):
    rows = dict(zip(("train", "valid", "test"), np.split(np.arange(150), [90, 120]), strict=True))
    files = {f"raw/{name.replace('_', '-')}": values for name, values in parts.items()}
    for name, values in (files | {f"split/{split}/{part}": rows[part] for part in rows}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(values).to_csv(folder / f"{name}.csv.gz", header=False, index=False)


def test_ogb_node_benchmarks_are_converted_once_and_equal_their_files(cli, graph):
    x, y, edges = generated_arrays().values()
    write_ogb(
        Path("data/ogbn_products"),
        "sales_ranking",
        edge=edges,
        node_feat=x,
        node_label=y,
        num_node_list=[150],
    )
    write_ogb(Path("arxiv"), "time", edge=edges, node_feat=x, node_label=y, num_node_list=[150])
    Path("data/ogbn_arxiv").mkdir()
    with zipfile.ZipFile("data/ogbn_arxiv/arxiv.zip", "w") as archive:
        for file in Path("arxiv").rglob("*.gz"):
            archive.write(file)
    expected = load(graph).graph
    for name, sizes in {
        "ogbn-products": [90, 30, 30],
        "ogbn-arxiv": [90, 30, 30],
        "amazon2m": [75, 37, 38],
    }.items():
        dataset = load(name, Path("data"))
        assert_close(
            [dataset.graph.x, dataset.graph.y, dataset.graph.edge_index.flip(0)],
            [expected.x, expected.y, expected.edge_index],
        )
        assert [len(rows) for rows in next(iter(dataset.splits.values())).values()] == sizes
    outcome = cli("finetune", "--dataset", "amazon2m", "--data-dir", "data", *SMALL)
    assert outcome.code == 0 and "partitions" in outcome.stderr and "Converting" not in outcome.stderr
    write_ogb(Path("data/ogbn_products"), "sales_ranking", node_feat=-x)
    assert_close(load("amazon2m", Path("data")).graph.x, -expected.x)
    assert len(list(Path("cache/converted").glob("ogbn-*"))) == 2


def test_proteins_has_112_tasks_and_features_from_its_edges(cli):
    random, edges = np.random.default_rng(0), generated_arrays()["edges"]
    features = random.random((len(edges), 8))
    write_ogb(
        Path("data/ogbn_proteins"),
        "species",
        edge=edges,
        edge_feat=features,
        node_label=random.integers(2, size=(150, 112)),
        num_node_list=[150],
    )
    dataset = load("ogbn-proteins", Path("data"))
    assert (dataset.task.kind, len(dataset.task.outputs)) == ("multilabel", 112)
    np.testing.assert_allclose(dataset.graph.x[5], features[(edges == 5).any(1)].mean(0), rtol=1e-5)
    assert list(
        cli.json("finetune", "--dataset", "ogbn-proteins", "--data-dir", "data", *SMALL)["metrics"]["test"]
    ) == ["roc_auc"]


def test_pokec_leaves_out_the_unlabelled(cli):
    assert "pokec.mat" in cli.error("finetune", "--dataset", "pokec")
    x, y, edges = generated_arrays().values()
    Path("data/pokec").mkdir(parents=True)
    scipy.io.savemat("data/pokec/pokec.mat", {"node_feat": x, "edge_index": edges.T, "label": y - 1})
    dataset = load("pokec", Path("data"))
    assert [len(rows) for rows in dataset.splits["random"].values()] == [
        50,
        25,
        25,
    ] and dataset.task.kind == "binary"


def test_an_own_converted_graph_and_batches_after_whole_pretraining(cli):
    x, y, edges = generated_arrays().values()
    write_mapped(
        Path("graph"),
        Task.of_classes("abc"),
        x,
        edges.T,
        np.where(np.arange(150) < 15, y, -1).astype(np.int8),
    )
    cli.json("pretrain", "--dataset", "graph", *SMALL[:8], "--out", "codes")
    outcome = cli("finetune", "--from", "codes", "--batch-size", 16, "--epochs", 1, "--out", "run")
    assert outcome.code == 0 and "sampled neighbours" in outcome.stderr
    network, data = reopened("run")
    assert (
        sum(len(batch.rows) for batch in network.source.unlabelled_batches(data.subsets["train"])) > 60
    )  # for 7 labels


def test_a_comparison_keeps_its_batching_when_it_resumes(cli, graph, monkeypatch):
    monkeypatch.setattr(memory, "ROOM", 10**9)
    arguments = ("--models", "gcn", "--hidden", 8, "--seeds", 1, "--patience", 1, "--out", "study")
    result = cli.json("compare", "--dataset", graph, *arguments)
    settings = json.loads(Path("study/gcn-seed0/run.json").read_text())["settings"]
    assert (settings["batches"]["batching"], settings["finetune"]["epochs"]) == ("sampled", 200)
    monkeypatch.setattr(memory, "ROOM", 1)
    assert cli.json("compare", "--resume", "--out", "study") == result
