"""Features whose tie to the label differs between the training environments."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import vecformer
from vecformer_cli.core import Task
from vecformer_cli.datasets.unstable import unstable_features


def generated(seed, classes=3, rows=3000):
    """Two columns are unstable. The others are tied to the label alike everywhere, or not at all."""
    random = np.random.RandomState(seed)
    y, environment = random.randint(classes, size=rows), random.randint(3, size=rows)
    follows = random.random(rows) < np.array([0.95, 0.8, 0.6])[environment]
    unstable = [
        np.where(follows, y, random.randint(classes, size=rows)) == 1,
        (y == 0) * (environment - 1) + random.normal(size=rows),
    ]
    stable = [
        y + 3 * environment + random.normal(size=rows),  # larger in some environments
        random.random(rows) < (0.02 + 0.1 * (y == 0)) * (1 + environment),  # commoner in some
        *(random.random((100, rows)) < np.where(y == np.arange(100)[:, None] % classes, 0.3, 0.005)),
        np.zeros(rows),
    ]
    return np.stack([*unstable, *stable], 1).astype(np.float32), y, environment


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_unstable_are_found_and_hardly_any_other(classes, form):
    task = Task.of_classes(range(classes))
    found = np.stack(
        [
            unstable_features(form(x), *rest, task)
            for x, *rest in (generated(seed, classes) for seed in range(10))
        ]
    )
    assert found[:, :2].all()
    assert found[:, 2:].sum() <= 3


def test_a_quantity_and_a_single_environment():
    x, y, environment = generated(0, classes=2)
    quantity = (y + np.random.RandomState(0).uniform(0, 0.5, len(y)))[:, None]
    task = Task("regression", ("amount",))
    assert unstable_features(x, quantity, environment, task).nonzero()[0].tolist() == [0, 1]
    assert not unstable_features(x, quantity, 0 * environment, task).any()


def test_a_tables_unstable_column_is_named_and_has_no_effect(cli):
    x, y, environment = generated(0, classes=2, rows=1500)
    nodes = pd.DataFrame(
        {
            "id": range(1500),
            "size": x[:, 4],
            "badge": np.where(x[:, 0], "gold", "grey"),
            "site": environment,
            "label": y,
        }
    )
    nodes.to_csv("nodes.csv", index=False)
    pd.DataFrame({"source": range(1499), "target": range(1, 1500)}).to_csv("edges.csv", index=False)
    flags = (
        "--nodes",
        "nodes.csv",
        "--edges",
        "edges.csv",
        "--label",
        "label",
        "--environment",
        "site",
        "--model",
        "mlp",
        "--epochs",
        20,
    )
    assert "Leaving out 'badge'," in cli("finetune", *flags, "--out", "dropped").stderr
    assert "Leaving out" not in cli("finetune", *flags, "--set", "unstable=keep", "--out", "kept").stderr
    for run, is_same in (("dropped", True), ("kept", False)):
        one, other = (
            vecformer.predict(run, nodes=each, edges="edges.csv")
            for each in (nodes, nodes.assign(badge="gold"))
        )
        assert one.equals(other) == is_same


def test_the_strict_shift_is_survived_and_the_papers_loses_no_column(cli):
    quick = {"model": "gcn", "hidden": 16, "epochs": 15}
    assert vecformer.finetune(dataset="citeseer-ood-strict", **quick).metrics["ood"]["accuracy"] > 0.6
    assert not len(
        vecformer.finetune(dataset="citeseer-ood", **quick | {"epochs": 1}).trained.encoding.dropped
    )
