"""A model that is no network goes through every verb."""

from pathlib import Path

import numpy as np
import pytest
from conftest import generated_arrays, split_of
from customers import generated_customers

import vecformer


def test_a_plugins_estimator_is_trained_scored_saved_tuned_and_compared(cli, graph, parts):
    result = cli.json("finetune", "--dataset", graph, "--model", "centroids", "--out", "run")
    assert result["metrics"]["test"]["accuracy"] > 0.8 and (result["params"], result["epochs"]) == (36, 0)
    assert cli.json("evaluate", "run") == result == cli.json("finetune", "--resume", "--out", "run")
    test = split_of("run")["test"].numpy()
    right = vecformer.predict("run")["prediction"].astype(int)[test] == test % 3
    assert right.mean() == result["metrics"]["test"]["accuracy"]
    assert "no embeddings" in cli.error("embed", "run") and cli("report", "run").code == 0

    tuning = cli.json("tune", "--dataset", graph, "--model", "centroids", "--trials", 3)
    assert [list(trial["settings"]) for trial in tuning["trials"]] == [[], ["shrink"], ["shrink"]]
    study = cli.json("compare", "--dataset", graph, "--models", "centroids,majority,mlp", "--epochs", 1)
    centroids, majority, _ = study["models"]
    assert centroids["scores"][0] == result["metrics"]["test"]["accuracy"] and centroids["leader"]
    assert majority["scores"] == study["baselines"][0]["scores"]

    cli.json("finetune", "--dataset", graph, "--model", "gcn", "--epochs", 1, "--out", "run", "--force")
    assert not Path("run/estimator.safetensors").exists()


def test_it_refuses_what_it_cannot_do(cli, graph, parts):
    flags = ("--dataset", graph, "--model", "centroids")
    assert "nothing to pretrain" in cli.error("pretrain", *flags)
    assert "regression task" in cli.error("finetune", *flags, "--task", "regression")
    assert "Did you mean 'centroids'" in cli.error("finetune", "--model", "centroid")
    assert "cannot do a multiclass task" in cli.error("finetune", "--dataset", graph, "--model", "frequency")
    assert "Ignoring lr" in cli("finetune", *flags, "--lr", 1).stderr


def test_the_majority_of_a_quantity_is_its_training_mean(cli):
    nodes, edges = generated_customers()
    result = vecformer.finetune(nodes=nodes, edges=edges, label="spend", model="majority")
    expected = nodes["spend"][split_of(result)["train"].numpy()].mean()
    assert result.predict()["prediction"].to_numpy() == pytest.approx(expected, rel=1e-5)


def test_test_labels_reach_no_estimator(cli, graph):
    result = vecformer.finetune(dataset=graph, model="mlp", epochs=1)
    data, labels = result.set_up().data, generated_arrays()["node_labels"]
    labels[data.split["test"]] = -1
    assert all(np.array_equal(subset.graph.y, labels) for subset in data.subsets.values())


def test_a_gene_rule_is_a_model_like_any_other(cli):
    genes = cli.json("vcc", "build-graph", "--components", 4, "--k", 3)["out"]
    result = cli.json("finetune", "--dataset", genes, "--model", "target-then-frequency", "--out", "run")
    assert result["metrics"] == result["rules"]["target-then-frequency"]
    assert cli.json("vcc", "predict", "run", "--targets", "SOX2")["top"]["SOX2"][0] == "SOX2"
