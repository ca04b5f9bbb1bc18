"""Shifts and environments, and every model and objective through the commands."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import (
    NODES_ONLY,
    SMALL,
    assert_same_run,
    generated_arrays,
    history,
    interrupted,
    load,
    reopened,
    split_of,
)

from vecformer_cli import experiments, registry
from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.splits import choose_split
from vecformer_cli.estimators import memory
from vecformer_cli.nn import VecFormer

BASELINES = [name for name, (entry,) in registry.models.claims().items() if "baselines" in entry.value]
OBJECTIVES = sorted(set(registry.objectives.names()) - {"reconstruction", "supervised"})


@pytest.mark.parametrize("method", [*registry.models.names(), *(f"gat+{name}" for name in OBJECTIVES)])
def test_every_method_meets_a_budget_tunes_resumes_and_predicts(cli, graph, method):
    settings = {
        "dataset": graph,
        "model": method,
        "split": "degree",
        "params": "30k",
        "epochs": 4,
        "flags": {"codes": 8, "tokens": 3, "pretrain.epochs": 2},
    }
    result = experiments.finetune(out="unbroken", **settings)
    assert result.model == method and result.params == pytest.approx(30_000, rel=0.03)
    interrupted(("finetune", 2), out="broken", **settings)
    cli.json("finetune", "--resume", "--out", "broken")
    assert_same_run("broken", "unbroken")
    ood = split_of("broken")["ood"].numpy()
    right = (
        experiments.predict("broken").prediction[ood].astype(int) == generated_arrays()["node_labels"][ood]
    )
    assert right.mean() == pytest.approx(result.metrics["ood"]["accuracy"])
    assert [trial["state"] for trial in experiments.tune(trials=2, **settings).trials] == ["complete"] * 2


@pytest.mark.parametrize("batching", ["sampled", "partitions"])
@pytest.mark.parametrize(
    "method",
    [
        *[
            "sgc",
            "sign",
            "nagphormer",
            "sgformer",
            "graphgps",
            "exphormer",
            "goat",
            "polynormer",
            "nodeformer",
            "canet",
            "vqgraph",
        ],
        *(f"sign+{name}" for name in OBJECTIVES),
    ],
)
def test_every_baseline_learns_in_batches(cli, graph, method, batching):
    flags = [
        "--dataset",
        graph,
        "--model",
        method,
        "--split",
        "pagerank",
        "--hidden",
        16,
        "--pretrain-epochs",
        40,
        "--dropout",
        0.1,
        "--patience",
        0,
    ]
    flags += [
        "--batching",
        batching,
        "--batch-size",
        30 if batching == "sampled" else 80,
        "--epochs",
        25,
        "--lr",
        0.02,
    ]
    if batching == "sampled" and method.endswith(("eerm", "srgnn")):
        assert "--batching whole" in cli.error("finetune", *flags)
    else:
        assert cli.json("finetune", *flags)["metrics"]["ood"]["accuracy"] > 0.6


def test_hop_features_predict_in_batches_as_on_the_whole_graph(cli, graph):
    run = experiments.finetune(dataset=graph, model="nagphormer", hidden=8, epochs=2).run
    whole = experiments.predict(run)
    pd.testing.assert_frame_equal(
        experiments.predict(run, batching="sampled", batch_size=16), whole, atol=1e-5
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("kind", ["regression", "multilabel"])
def test_every_objective_takes_label_columns_with_gaps(cli, kind, objective):
    nodes, edges = tables()
    for name, column in (("a", "f0"), ("b", "f1")):
        nodes[name] = nodes[column] if kind == "regression" else (nodes[column] > 1).astype(float)
    nodes.loc[::7, "a"] = np.nan
    settings = {"nodes": nodes.drop(columns="kind"), "edges": edges, "label": "a,b", "environment": "site"}
    result = experiments.finetune(
        **settings, model=f"sage+{objective}", hidden=16, epochs=60, lr=0.02, dropout=0
    )
    assert result.metrics["test"]["r2" if kind == "regression" else "roc_auc"] > 0.6


def test_list_and_the_errors_say_what_a_method_cannot_do(cli, graph, collection):
    for kind in ("models", "objectives"):
        rows = {line.split()[0]: line for line in cli("list", kind).stdout.splitlines() if line[:1].isalpha()}
        for name in registry.BY_KIND[kind].names():
            assert ("node, graph" in rows[name]) == (name not in NODES_ONLY)
    assert "cannot do graph-level" in cli.error("finetune", "--dataset", collection, "--model", "gcn+eerm")
    assert "--environment" in cli.error("finetune", "--dataset", graph, "--objective", "irm")
    assert "Unknown objective 'irn'" in cli.error("compare", "--dataset", graph, "--models", "gat+irn")
    assert "not this data's rows" in cli.error("finetune", "--dataset", collection, "--split", "degree")
    assert "shift of its own" in cli.error("finetune", "--dataset", "citeseer-ood", "--split", "degree")


def test_what_would_train_something_else_is_refused(cli, graph, collection):
    data = ["--dataset", graph]
    assert "Leave out --objective" in cli.error(
        "finetune", *data, "--model", "gcn+irm", "--objective", "coral"
    )
    assert "name their own" in cli.error("compare", *data, "--models", "gcn,gcn+erm", "--objective", "mixup")
    assert "this kind of data lacks" in cli.error("finetune", "--dataset", collection, "--model", "gcn+irm")
    assert "untrained" in cli.error("finetune", *data, "--model", "vqgraph", "--pretrain-epochs", 0)
    nodes, edges = tables()
    with pytest.raises(VecformerError, match="no labels"):
        experiments.pretrain(nodes=nodes, edges=edges, model="polynormer")
    for stray in (5, -1):
        with pytest.raises(VecformerError, match="from 0 to 4"):
            VecFormer(3, 2)(torch.ones(5, 3), torch.tensor([[0], [stray]]))


def test_a_heavy_model_goes_into_batches_sooner(cli, graph, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 4_000_000)
    notes = {
        model: cli("finetune", "--dataset", graph, "--model", model, "--epochs", 1).stderr
        for model in ("gcn", "sgformer")
    }
    assert "whole graph," in notes["gcn"] and "Working in batches" in notes["sgformer"]


def test_compare_names_pairs(cli, graph):
    flags = ["--dataset", graph, "--split", "locality", "--seeds", 2, "--out", "all", *SMALL]
    result = cli.json("compare", "--models", "gat,GAT+irm,gat+erm", *flags)
    assert [(entry["name"], *entry["held_out"]) for entry in result["models"]] == [
        (name, "ood") for name in ("gat", "gat+irm", "gat+erm")
    ]
    assert history("all/gat-seed0") == history("all/gat+erm-seed0")
    assert "penalty" in history("all/gat+irm-seed0")[0]
    assert len(cli.json("compare", "--resume", "--out", "all", "--models", "gat+mixup")["models"]) == 4


def test_tune_varies_an_objectives_own_settings(cli, graph):
    tuning = experiments.tune(dataset=graph, model="sgc+coral", split="degree", epochs=2, trials=2)
    assert {"penalty", "hops"} <= tuning.trials[1]["settings"].keys()


@pytest.mark.parametrize("shift", ["degree", "pagerank", "locality"])
def test_a_shift_cuts_the_nodes_where_networkx_ranks_them(shift):
    dataset = load("citeseer")
    graph = nx.Graph(dataset.graph.edge_index.T.tolist())
    rank = nx.pagerank(graph, tol=1e-10, max_iter=500)
    around = nx.pagerank(graph, personalization={max(rank, key=rank.get): 1}, tol=1e-15, max_iter=500)
    ranks = {"degree": dict(graph.degree), "pagerank": rank, "locality": around}[shift]
    split = choose_split(dataset, shift, 1)
    values = {part: np.array([ranks.get(node, 0) for node in rows.tolist()]) for part, rows in split.items()}
    inside = np.concatenate([values[part] for part in ("train", "valid", "test")])
    assert values["ood"].max() < inside.min() * (1 if shift == "degree" else 1.01)
    assert 0.35 < len(values["ood"]) / (len(inside) + len(values["ood"])) < 0.65
    assert torch.equal(torch.cat(list(split.values())).sort().values, (dataset.graph.y >= 0).nonzero()[:, 0])
    other = choose_split(dataset, shift, 2)
    assert torch.equal(other["ood"], split["ood"]) and not torch.equal(other["test"], split["test"])


def test_a_shift_needs_nodes_that_differ(cli):
    ring = np.stack([np.arange(150), np.roll(np.arange(150), 1)], 1)
    np.savez("ring.npz", **generated_arrays() | {"edges": ring})
    for shift in ("degree", "pagerank"):
        assert f"same {shift}" in cli.error("finetune", "--dataset", "ring.npz", "--split", shift)


def test_evaluate_on_a_shift_leaves_out_the_rows_that_the_run_saw(cli, graph):
    run = experiments.finetune(dataset=graph, model="gcn", epochs=1).run
    data = reopened(run, split="degree")[1]
    assert len(data.split["ood"]) and torch.isin(data.split["ood"], split_of(run)["test"]).all()


def tables():
    arrays = generated_arrays()
    nodes = pd.DataFrame(arrays["node_features"][:, :4]).add_prefix("f")
    nodes = nodes.assign(kind=arrays["node_labels"], site=["north", "South", "NORTH ", "east", "south"] * 30)
    return nodes.reset_index(names="id"), pd.DataFrame(arrays["edges"], columns=["source", "target"])


def test_a_column_names_the_environments_and_is_no_feature(cli):
    nodes, edges = tables()
    nodes["degree"] = np.arange(150) % 7
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    data = ["--nodes", "nodes.csv", "--edges", "edges.csv"]
    flags = [*data, "--label", "kind", "--model", "gcn+groupdro", "--epochs", 2, "--environment", "Site"]
    result = cli.json("finetune", *flags, "--split", "degree")
    assert "ood" in result["metrics"] and cli.json("evaluate", result["run"]) == result
    assert reopened(result["run"])[1].environments == 3
    expected = experiments.predict(result["run"])
    later = experiments.predict(result["run"], nodes=nodes.drop(columns=["site", "kind"]), edges=edges)
    pd.testing.assert_frame_equal(later.iloc[:, 1:], expected.iloc[:, 1:], atol=1e-5)
    assert "Did you mean 'site'" in cli.error("finetune", *flags, "--environment", "sites")
    nodes.assign(site=nodes.site.mask(nodes.id == 9)).to_csv("nodes.csv", index=False)
    assert "environment's 'site' is blank" in cli.error("finetune", *flags)


@pytest.mark.parametrize("name", [None, "5-fold"])
def test_a_strict_set_tests_only_on_nodes_without_a_labelled_copy(name):
    dataset = load("citeseer-ood-strict", seed=3)
    subsets = dataset.subsets(choose_split(dataset, name, 3))
    origins = {part: set(graph.origin[rows].tolist()) for part, (graph, rows) in subsets.items()}
    assert list(origins) == ["train", "valid", "test", "ood"] and origins["ood"] == origins["test"]
    assert (
        not (origins["train"] | origins["valid"]) & origins["test"]
        and not origins["train"] & origins["valid"]
    )
    agreement = []
    for graph in (dataset.graph, subsets["ood"].graph):
        hints = (graph.x @ torch.eye(graph.x.shape[1])[:, -60::10]).argmax(1)
        agreement += (hints == graph.y).view(3, -1).float().mean(1).tolist()
    assert agreement == pytest.approx([tie + (1 - tie) / 6 for tie in (0.95, 0.85, 0.75, 0, 0, 0)], abs=0.025)


def test_a_strict_set_punishes_reliance_on_its_spurious_columns(cli):
    def loss(*flags):
        scores = cli.json(
            "finetune",
            "--dataset",
            "citeseer-ood-strict",
            "--model",
            "gcn",
            "--hidden",
            32,
            "--epochs",
            40,
            *flags,
        )["metrics"]
        return scores["test"]["accuracy"] - scores["ood"]["accuracy"]

    assert loss("--set", "unstable=keep") > 0.1 and abs(loss("--set", "spurious=false")) < 0.02
