import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from conftest import SMALL, assert_same_run, generated_arrays, history, interrupted, reopened, split_of
from safetensors.torch import load_file
from torch.testing import assert_close

from vecformer_cli import experiments, registry
from vecformer_cli.core import Batch, Widths
from vecformer_cli.datasets.summaries import with_columns
from vecformer_cli.models.encoders.gin import GIN
from vecformer_cli.models.encoders.options import StackOptions
from vecformer_cli.training.masking import drop_edges, hide_some_labels
from vecformer_cli.training.subgraphs import Subgraphs

LABELS, EDGES = ("--set", "label_input=0.5"), ("--set", "edge_dropout=0.3")


def only_edges_tell(path="graph.npz", sparse=False):
    """A generated graph whose features are noise, and whose edges join nodes of one class."""
    arrays, random = generated_arrays(600), np.random.RandomState(1)
    arrays["node_features"] = random.random((600, 12)) * (random.random((600, 12)) < (0.1 if sparse else 1))
    np.savez(path, **arrays)
    return arrays


def settings_of(run):
    return json.loads(Path(run, "run.json").read_text())["settings"]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "batching", [(), ("--batch-size", 64), ("--batching", "partitions", "--batch-size", 400)]
)
def test_labels_as_input_reach_the_neighbours(cli, sparse, batching):
    only_edges_tell(sparse=sparse)
    flags = [
        "finetune",
        "--dataset",
        "graph.npz",
        *SMALL,
        "--epochs",
        40,
        "--patience",
        0,
        "--lr",
        0.02,
        "--set",
        "structure=none",  # positions would tell too
        *batching,
    ]
    result = cli.json(*flags, *LABELS)
    assert result["metrics"]["test"]["accuracy"] > 0.9
    assert cli.json("evaluate", result["run"])["metrics"] == result["metrics"]
    if not batching:
        assert cli.json(*flags)["metrics"]["test"]["accuracy"] < 0.75


@pytest.mark.parametrize("model", ["vecformer", "sign", "mlp"])
def test_no_test_label_reaches_the_input_or_the_predictions(cli, model):
    arrays, settings = only_edges_tell(), {"model": model, "epochs": 8, "label_input": 0.5, "hidden": 8}
    first = experiments.finetune(dataset="graph.npz", **settings)
    _, data = reopened(run := first.run)
    shown = data.subsets["test"].graph.x[:, -3:]
    assert shown.any(1).nonzero()[:, 0].tolist() == split_of(run)["train"].tolist()
    arrays["node_labels"][split_of(run)["test"]] = 0
    np.savez("other.npz", **arrays)
    second = experiments.finetune(dataset="other.npz", **settings)
    assert experiments.predict(first.run).equals(experiments.predict(second.run))


@pytest.mark.parametrize("model", ["mlp", "sign", "nagphormer"])
def test_a_model_cannot_learn_to_copy_its_own_label(cli, model):
    arrays = only_edges_tell()
    arrays["node_labels"] = np.random.RandomState(2).randint(3, size=600)
    np.savez("graph.npz", **arrays)
    flags = ["--model", model, "--hidden", 4, "--epochs", 60, "--lr", 0.02]
    assert history(cli.json("finetune", "--dataset", "graph.npz", *flags, *LABELS)["run"])[-1]["loss"] > 0.7


@pytest.mark.parametrize("sparse", [False, True])
def test_a_label_is_in_the_input_or_in_the_loss(sparse):
    torch.manual_seed(0)
    features, classes, rows = torch.rand(40, 2), torch.arange(40) % 3, torch.arange(5, 35)
    x = with_columns(features.to_sparse_csr() if sparse else features, torch.eye(3)[classes])
    masked = hide_some_labels(Batch(x, torch.zeros(2, 0), rows, classes[rows]), 3, 0.5)
    x, is_scored = masked.x.to_dense(), masked.y >= 0
    assert_close(x[:, :2], features)
    assert x[rows, 2:].any(1).equal(~is_scored) and 5 < is_scored.sum() < 25


def test_stage_1_sees_no_label_and_another_split_gets_its_own(cli):
    arrays = only_edges_tell()
    np.savez("other.npz", **arrays | {"node_labels": arrays["node_labels"][::-1]})
    for name in ("graph", "other"):
        cli.json("pretrain", "--dataset", f"{name}.npz", *SMALL, *LABELS, "--out", name)
    assert experiments.embed("graph").equals(experiments.embed("other"))
    whole = cli.json("finetune", "--dataset", "graph.npz", *SMALL, *LABELS)["run"]
    assert history(whole)[:3] == history("other")
    run = cli.json("finetune", "--from", whole, "--seed", 1, "--set", "label_input=0.3")["run"]
    _, data = reopened(run)
    assert data.subsets["test"].graph.x[:, -3:].any(1).nonzero()[:, 0].equal(split_of(run)["train"])


def test_labels_follow_their_nodes_in_a_table_and_a_new_graph_has_none(cli, caplog):
    arrays = only_edges_tell()
    nodes = pd.DataFrame(
        {"id": range(600), "size": arrays["node_features"][:, 0], "kind": arrays["node_labels"]}
    )
    nodes.to_csv("nodes.csv", index=False)
    nodes[::-1].drop(columns="kind").to_csv("reversed.csv", index=False)
    nodes.assign(size=nodes["size"] + 0.01).to_csv("later.csv", index=False)
    np.savetxt("edges.csv", arrays["edges"], "%d", ",")
    flags = ["--edges", "edges.csv", "--nodes"]
    cli.json(
        "finetune",
        *flags,
        "nodes.csv",
        "--label",
        "kind",
        "--model",
        "gcn",
        "--epochs",
        5,
        *LABELS,
        "--out",
        "run",
    )
    own = experiments.predict("run")
    again = experiments.predict("run", nodes="reversed.csv", edges="edges.csv")[::-1]
    np.testing.assert_allclose(own["p_0"], again["p_0"], atol=1e-5)
    assert "training labels" not in cli("predict", "run", *flags, "reversed.csv").stderr
    assert "training labels" not in cli("predict", "run", *flags, "later.csv").stderr
    nodes.assign(size=np.random.RandomState(5).normal(size=600)).to_csv("strangers.csv", index=False)
    np.savetxt("edges.csv", np.random.RandomState(0).randint(600, size=(1500, 2)), "%d", ",")
    assert "only 0 of those" in cli("predict", "run", *flags, "strangers.csv").stderr


def test_labels_as_input_need_a_class_per_node(cli, collection):
    assert "nodes with classes" in cli.error("finetune", "--dataset", collection, *LABELS)
    assert "held-out" in cli.error("finetune", "--dataset", "citeseer-ood", *LABELS)


def test_no_node_gets_the_label_of_an_id_in_another_letter_case(cli):
    nodes = pd.DataFrame({"id": [f"{case}{n}" for n in range(60) for case in "Nn"], "kind": [0, 1] * 60})
    nodes["size"] = np.arange(120) // 2 % 7
    edges = pd.DataFrame({"source": ["N0"], "target": ["n1"]})
    run = experiments.finetune(
        nodes=nodes, edges=edges, label="kind", model="gcn", epochs=1, label_input=0.5
    ).run
    graph, rows = reopened(run)[1].subsets["test"]
    assert not graph.x.to_dense()[rows, -2:].any()


def test_dropped_edges_keep_sums_and_the_layers_of_a_sampled_batch():
    torch.manual_seed(0)
    links = sp.random_array((300, 300), density=0.2, rng=0)
    whole = Batch(torch.zeros(300, 1), torch.from_numpy(np.stack(links.coords)).long())
    batch = Subgraphs(whole, torch.device("cpu")).around(np.arange(50), [30, 30])
    dropped = drop_edges(batch, 0.4)
    assert dropped.edge_index.shape[1] / batch.edge_index.shape[1] == pytest.approx(0.6, abs=0.02)
    assert dropped.edge_weight.sum() / batch.edge_weight.sum() == pytest.approx(1, abs=0.03)
    for nodes, edges in dropped.reach:
        assert edges == (dropped.edge_index[1] < nodes).sum()


@pytest.mark.parametrize("model", registry.models.names())
def test_every_model_trains_with_both(cli, graph, model):
    flags = ["--model", model, "--hidden", 8, "--epochs", 2, "--pretrain-epochs", 1, *LABELS, *EDGES]
    assert cli.json("finetune", "--dataset", graph, *flags)["epochs"] == 2


def test_dropped_edges_with_features_keep_their_sum():
    torch.manual_seed(0)
    gin = GIN(Widths(1, 1), StackOptions(hidden=1, layers=1, dropout=0, norm="none"))
    gin.convolutions[0].mlp = torch.nn.Identity()
    edges = torch.stack([torch.arange(1, 4001), torch.zeros(4000, dtype=torch.long)])
    star = Batch(torch.ones(4001, 1), edges, edge_attr=torch.ones(4000, 1))
    whole, dropped = (gin.convolve(0, 9 * star.x, each, None)[0] for each in (star, drop_edges(star, 0.5)))
    assert 0 < abs(dropped / whole - 1) < 0.05


def test_a_training_step_sees_fewer_edges_and_validation_all(cli, graph, monkeypatch):
    seen, first_layer = {}, GIN.first_layer

    def watched(self, batch):
        seen[self.training] = batch.edge_index.shape[1]
        return first_layer(self, batch)

    monkeypatch.setattr(GIN, "first_layer", watched)
    cli.json("finetune", "--dataset", graph, "--model", "gin", "--epochs", 1, *EDGES)
    assert seen[True] / seen[False] == pytest.approx(0.7, abs=0.06)


def test_weight_decay_spares_the_named_parameters(cli, graph):
    flags = [
        "finetune",
        "--dataset",
        graph,
        *SMALL,
        "--epochs",
        60,
        "--set",
        "monitor=none",
        "--set",
        "weight_decay=9",
        "--set",
        "cosine_attention=false",
    ]
    run = cli.json(*flags, "--set", "undecayed=*.query.*")["run"]
    weights = load_file(f"{run}/weights-finetune.safetensors")
    query, key = (weights[f"readout.attention.{name}.weight"].abs().mean() for name in ("query", "key"))
    assert query > 3 * key
    assert "matches none" in cli.error(*flags, "--set", "undecayed=querry")


def test_a_run_with_both_resumes_exactly(cli, graph):
    settings = {
        "dataset": graph,
        "model": "gat",
        "epochs": 6,
        "label_input": 0.5,
        "edge_dropout": 0.3,
        "undecayed": "*.bias",
    }
    experiments.finetune(out="unbroken", **settings)
    interrupted(("finetune", 3), out="broken", **settings)
    cli.json("finetune", "--resume", "--out", "broken")
    assert_same_run("broken", "unbroken")


def test_only_many_columns_get_input_dropout_by_default(cli, graph):
    def rate(**given):
        run = experiments.finetune(model="gcn", epochs=1, **given).run
        return settings_of(run)["encoder"]["input_dropout"]

    nodes = pd.DataFrame(
        {"id": range(900), "town": [f"t{n % 300}" for n in range(900)], "kind": [0, 1, 1, 0] * 225}
    )
    tables = {"nodes": nodes, "edges": pd.DataFrame({"source": [0], "target": [1]}), "label": "kind"}
    assert (rate(dataset="citeseer"), rate(dataset="citeseer", input_dropout=0), rate(dataset=graph)) == (
        0.3,
        0,
        0,
    )
    assert (rate(**tables), rate(**tables, features=np.ones((900, 300)))) == (0, 0.3)
