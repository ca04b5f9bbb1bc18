"""What label columns mean, in every format."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import generated_arrays, generated_tu_files, load, reopened, split_of, write_tu
from customers import QUICK, TABLES, generated_customers, write
from sklearn.metrics import average_precision_score
from torch_geometric.data import Data

from vecformer_cli import experiments
from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.labels import LabelOptions, read_labels
from vecformer_cli.tables import read_table

ROWS = 120
AGES = 18 + np.arange(ROWS) % 25


def in_a_table(values, **options):
    table = read_table(pd.DataFrame({"y": np.resize(np.array(values, object), ROWS)}))
    return read_labels(table, ["y"], LabelOptions(**options), None)


def as_npz(folder, values, **options):
    np.savez(folder / "g.npz", **generated_arrays(ROWS) | {"node_labels": values})
    return load(folder / "g.npz", **options)


def as_tu(folder, values, **options):
    return load(write_tu(folder / "tu", generated_tu_files(ROWS) | {"graph_labels": values}), **options)


def as_ogb(folder, values, level="node", **options):
    count = 1 if level == "node" else ROWS
    parts = {
        "edge": [[0, 1]] * count,
        "num-node-list": [ROWS] if level == "node" else [2] * ROWS,
        "num-edge-list": [1] * count,
        f"{level}-label": values,
    }
    (folder / "ogb/raw").mkdir(parents=True, exist_ok=True)
    for name, cells in parts.items():
        pd.DataFrame(cells).to_csv(folder / f"ogb/raw/{name}.csv.gz", header=False, index=False)
    return load(folder / "ogb", **options)


def as_ogb_graphs(folder, values, **options):
    return as_ogb(folder, values, "graph", **options)


@pytest.mark.parametrize("save", [as_npz, as_tu, as_ogb, as_ogb_graphs])
@pytest.mark.parametrize(
    ("values", "options", "outputs", "unlabelled"),
    [
        ([-1, 1], {}, ("-1", "1"), 0),
        ([0, 1, 2, -1], {}, ("0", "1", "2"), 30),
        ([1, 2, 999], {}, ("1", "2"), 40),
        ([0, 1, 2], {"task": "regression"}, None, 0),
        (AGES, {}, None, 0),
        (AGES, {"task": "classification"}, tuple(map(str, range(18, 43))), 0),
        ([*np.arange(59) / 4, 999999], {}, None, 2),
    ],
)
def test_every_format_reads_labels_alike(cli, tmp_path, save, values, options, outputs, unlabelled):
    values = np.resize(values, ROWS)
    dataset, (task, y) = save(tmp_path, values, **options), in_a_table(values, **options)
    assert dataset.task.kind == task.kind and np.array_equal(dataset.graph.y, y, equal_nan=True)
    assert task.outputs == dataset.task.outputs == outputs if outputs else task.kind == "regression"
    assert (np.isnan(y) | (y < 0)).sum() == unlabelled


@pytest.mark.parametrize(
    ("values", "outputs"),
    [
        (["A", "B", "NA"], ("A", "B")),
        (["HIGH", "LOW", "NA", None], ("HIGH", "LOW")),
        (["EU", "APAC", "NA"], ("APAC", "EU", "NA")),
        (["1", "2", "unknown"], ("1", "2")),
        (["cat", "dog", "unknown"], ("cat", "dog", "unknown")),
        (["cat", "dog", "-1", "unlabeled"], ("cat", "dog")),
        (["-2", "-1", "0", "1", "2"], ("-2", "-1", "0", "1", "2")),
        (["0", "1", "-100"], ("0", "1")),
    ],
)
def test_marks_for_no_label_are_no_class(values, outputs):
    assert in_a_table(values)[0].outputs == outputs


@pytest.mark.parametrize(("values", "mark"), [([-1, 0, 1], "-1"), (["AD", "CN", "NA"], "NA")])
def test_a_mark_that_may_be_a_class_is_asked_about(values, mark):
    with pytest.raises(VecformerError, match=f"unlabelled='?{mark}'? if"):
        in_a_table(values)
    assert len(in_a_table(values, unlabelled=mark)[0].outputs) == 2
    assert len(in_a_table(values, unlabelled="")[0].outputs) == 3


def test_sentinels_are_only_those_far_from_the_other_values(caplog):
    assert not np.isnan(in_a_table([*np.linspace(0, 2000, 59), 999])[1]).any()
    assert not np.isnan(in_a_table(np.linspace(-3, 3, 61))[1]).any()
    assert np.isnan(in_a_table([*np.linspace(0, 50, 59), -1])[1]).sum() == 2
    assert not np.isnan(in_a_table([*np.linspace(0, 50, 59), 999999], unlabelled="")[1]).any()


def test_several_labels_of_minus_one_and_one(cli, tmp_path):
    signs = np.resize([[-1, 1], [1, 1], [1, -1]], (ROWS, 2))
    dataset = as_npz(tmp_path, signs)
    assert dataset.task.kind == "multilabel" and np.array_equal(dataset.graph.y, signs > 0)
    signs[0, 0] = 0
    assert np.array_equal(as_npz(tmp_path, signs).graph.y.isnan(), signs < 0)


def test_a_pyg_graph_follows_the_same_rules(cli):
    x, _, edges = map(torch.from_numpy, generated_arrays(ROWS).values())

    def task(values):
        graph = Data(x, edges.T, y=torch.from_numpy(np.resize(values, ROWS)))
        return reopened(experiments.finetune(dataset=graph, model="mlp", epochs=1).run)[1].task

    assert task([-1, 1]).outputs == ("-1", "1") and task([-1, 0, 1]).outputs == ("0", "1")
    assert task(np.arange(ROWS)).kind == "regression"


def test_average_precision_is_of_the_rarer_class_or_of_the_one_named(cli):
    nodes, edges = generated_customers()
    nodes["churned"] = nodes["churned"].map({"yes": "fraud", "no": "honest"})
    write(nodes, edges)
    default = cli.json("finetune", *TABLES, *QUICK, "--epochs", 3, "--out", "run")
    table, test = experiments.predict("run"), split_of("run")["test"].numpy()
    for name, result in (("fraud", default), ("honest", cli.json("evaluate", "run", "--positive", "HONEST"))):
        expected = average_precision_score(nodes["churned"][test] == name, table[f"p_{name}"][test])
        assert result["metrics"]["test"]["average_precision"] == pytest.approx(expected)
    assert "fraud and honest" in cli.error("finetune", *TABLES, "--positive", "thief")
    assert "multiclass" in cli.error("finetune", "--positive", "1")


def test_tu_node_numbers_that_restart_are_refused(cli):
    files = generated_tu_files()
    starts = np.searchsorted(files["graph_indicator"], files["graph_indicator"])
    restarted = files | {"A": files["A"] - starts[files["A"] - 1]}
    assert "restart in each graph" in cli.error("finetune", "--dataset", write_tu("bad", restarted))


def test_a_column_named_0_is_checked_like_any_other():
    table = read_table(pd.DataFrame({"0": np.ones(ROWS), "1": np.arange(ROWS) % 2}))
    with pytest.raises(VecformerError, match="'0' has one value only"):
        read_labels(table, ["0", "1"], LabelOptions(), None)
