"""TU folders, OGB's molecules, and the verbs on graph-level tasks."""

import gzip
import io
import os
import re
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import (
    NODES_ONLY,
    PROGRAM,
    SMALL,
    assert_same_run,
    counts,
    generated_tu_files,
    history,
    interrupted,
    load,
    write_tu,
)
from safetensors.torch import load_file
from torch_geometric.io import read_tu_data

from vecformer_cli import experiments, registry
from vecformer_cli.core import Predictions
from vecformer_cli.training.metrics import load_metric

CLEAN = generated_tu_files()


@pytest.mark.parametrize("model", registry.models.names())
def test_every_model_classifies_graphs(cli, collection, model, device):
    flags = ["--model", model, *SMALL, "--layers", 2, "--epochs", 15, "--lr", 0.01, "--batch-size", 32]
    gpu = ["--gpu", 0] if device.type == "cuda" else []
    if model in NODES_ONLY:
        assert "cannot do graph-level tasks" in cli.error("finetune", "--dataset", collection, *flags)
        return
    result = cli.json("finetune", "--dataset", collection, *flags, *gpu)
    assert result["metrics"]["test"]["roc_auc"] > 0.9
    assert cli.json("evaluate", result["run"], *gpu) == result


@pytest.mark.parametrize("model", ["vecformer", "gin-virtual", "graphtrans-gcn"])
def test_bf16_and_batches_of_one_graph_of_one_node(cli, collection, model):
    flags = [
        "--model",
        model,
        *SMALL,
        "--pretrain-epochs",
        1,
        "--epochs",
        1,
        "--batch-size",
        1,
        "--layers",
        2,
    ]
    assert cli.json("finetune", "--dataset", collection, *flags, "--precision", "bf16")["epochs"] == 1


def test_a_graph_task_resumes_exactly_and_pretrains_apart(cli, collection):
    settings = {
        "dataset": collection,
        "hidden": 8,
        "tokens": 3,
        "batch_size": 20,
        "epochs": 5,
        "pretrain": {"epochs": 2},
    }
    experiments.finetune(start_from=experiments.pretrain(**settings).run, out="unbroken")
    interrupted(("finetune", 3), out="broken", **settings)
    cli.json("finetune", "--resume", "--out", "broken")
    assert_same_run("broken", "unbroken")


def test_neither_stage_nor_the_scaling_sees_the_test_graphs(cli):
    attributes = np.random.RandomState(0).normal(size=(len(CLEAN["node_labels"]), 2))
    cli.json(
        "finetune",
        "--dataset",
        write_tu("a", CLEAN | {"node_attributes": attributes}),
        *SMALL,
        "--out",
        "true",
    )
    attributes[np.isin(CLEAN["graph_indicator"] - 1, load_file("true/split.safetensors")["test"])] = 1000
    cli.json(
        "finetune",
        "--dataset",
        write_tu("b", CLEAN | {"node_attributes": attributes}),
        *SMALL,
        "--out",
        "changed",
    )
    assert history("changed") == history("true")


def test_a_readout_for_the_other_level_is_refused(cli, graph, collection):
    assert "cannot do graph-level" in cli.error("finetune", "--dataset", collection, "--readout", "linear")
    assert "cannot do node-level" in cli.error("finetune", "--dataset", graph, "--readout", "max")


def test_node_attention_is_refused_where_it_cannot_fit(cli):
    np.savez("large.npz", node_features=np.ones((60_000, 2)), node_labels=np.arange(60_000) % 2, edges=[])
    command = ["finetune", "--dataset", "large.npz", "--model", "graphtrans-gcn"]
    assert "60,000 is past its limit" in cli.error(*command)
    assert "attention_dropout=0" in cli.error(
        *command, "--set", "max_nodes=70000", "--set", "attention_dropout=0.1"
    )
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["MUTAG", "PROTEINS", "NCI1", "NCI109"])
def test_tu_benchmarks_equal_pygs(data_dir, name):
    dataset = load(name.lower(), data_dir, attributes=False)
    theirs, slices, sizes = read_tu_data(str(data_dir / name / "raw"), name)
    ours, shift = dataset.graph, slices["x"][:-1].repeat_interleave(slices["edge_index"].diff())
    assert torch.equal(ours.x.to_dense(), theirs.x[:, sizes["num_node_attributes"] :])
    assert torch.equal(ours.edge_index, theirs.edge_index + shift)
    assert torch.equal(ours.batch.bincount(), slices["x"].diff()) and torch.equal(ours.y, theirs.y)
    assert theirs.edge_attr is None or torch.equal(ours.edge_attr, theirs.edge_attr)
    assert [round(len(rows) / len(ours.y), 1) for rows in dataset.splits["random"].values()] == [
        0.8,
        0.1,
        0.1,
    ]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace(", ", ";") + ";\n",
        lambda text: text.replace(", ", " "),
        lambda text: re.sub(r" ?(-?\d+)", r'"\1"', text),
        lambda text: text.replace(", ", "\t").rstrip(),
    ],
)
def test_tu_files_as_people_save_them(collection, tmp_path, resave):
    (tmp_path / "other/raw").mkdir(parents=True)
    for file in collection.iterdir():
        (tmp_path / "other/raw" / file.name.upper()).write_bytes(resave(file.read_text()).encode())
    assert load(tmp_path / "other").fingerprint() == load(collection).fingerprint()


def test_tu_graphs_in_any_order_with_each_edge_once(collection, tmp_path):
    order, once = np.argsort(-CLEAN["graph_indicator"], kind="stable"), slice(len(CLEAN["A"]) // 2)
    files = {part: CLEAN[part][order] for part in ("graph_indicator", "node_labels")}
    files |= {"A": order.argsort()[CLEAN["A"][once] - 1] + 1, "edge_labels": CLEAN["edge_labels"][once]}
    assert load(write_tu(tmp_path / "other", CLEAN | files)).fingerprint() == load(collection).fingerprint()


def test_tu_graphs_without_features_get_degrees_and_may_be_a_regression(cli):
    sizes = np.bincount(CLEAN["graph_indicator"])[1:]
    folder = write_tu(
        "sizes", {"A": CLEAN["A"], "graph_indicator": CLEAN["graph_indicator"], "graph_attributes": sizes}
    )
    assert load(folder).graph.x.to_dense().argmax(1).unique().tolist() == [0, 1, 2]
    flags = ["--model", "gin", "--readout", "sum", "--hidden", 8, "--layers", 1, "--dropout", 0, "--lr", 0.02]
    assert cli.json("finetune", "--dataset", folder, *flags)["metrics"]["test"]["rmse"] < sizes.std() / 4


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"graph_labels": None}, "no file toy_graph_labels.txt"),
        ({"graph_labels": CLEAN["graph_labels"][1:]}, "79 rows where 80"),
        ({"graph_labels": np.ones(80, int)}, "has 1 class"),
        ({"graph_indicator": CLEAN["graph_indicator"] - 1}, "from 1, without gaps"),
        ({"A": []}, "is empty"),
        ({"node_attributes": np.full(len(CLEAN["node_labels"]), "1,5;2,5")}, "'1,5'"),
        ({"node_attributes": np.full(len(CLEAN["node_labels"]), "1.5,")}, "column 2"),
        ({"graph_labels": ["#N/A", *CLEAN["graph_labels"]]}, "'#N/A'"),
        ({"A": CLEAN["A"] - 1}, "names node 0"),
        ({"A": [[1, 2], [1, 200]]}, "edge number 2 joins two graphs"),
        ({"A": [["from", "to"]]}, "TOY_A.txt"),
        ({"node_attributes": np.full(len(CLEAN["node_labels"]), np.inf)}, "is inf"),
    ],
)
def test_a_bad_tu_folder_names_its_fault(cli, change, says):
    assert says in cli.error("finetune", "--dataset", write_tu("bad", CLEAN | change))


def test_other_graphs_are_scored_with_their_labels_matched_by_value(cli, collection):
    flags = ["--model", "gcn", "--hidden", 8, "--layers", 1, "--lr", 0.02, "--set", "monitor=none"]
    cli.json("finetune", "--dataset", collection, *flags, "--out", "run")
    other = generated_tu_files(seed=1)
    fewer = write_tu("fewer", other | {"node_labels": other["node_labels"].clip(min=1)})
    result = cli.json("evaluate", "run", "--dataset", fewer)
    assert result["metrics"]["test"]["accuracy"] > 0.95
    assert all(each["support"] > 20 for each in result["per_class"]["test"].values())
    shifted = write_tu("shifted", CLEAN | {"node_labels": CLEAN["node_labels"] + 1})
    assert "'label 1=4', which the run never saw" in cli.error("evaluate", "run", "--dataset", shifted)


def test_a_downloaded_archive_is_read_without_unpacking(cli, collection):
    assert "https://www.chrsmrrs.com/graphkerneldatasets/MUTAG.zip" in cli.error(
        "finetune", "--dataset", "mutag"
    )
    with zipfile.ZipFile("cache/MUTAG/raw/MUTAG.zip", "w") as archive:
        for file in collection.iterdir():
            archive.write(file, f"MUTAG/{file.name.replace('TOY', 'MUTAG')}")
    assert load("mutag").fingerprint() == load(collection).fingerprint()


def write_molecules(name, columns, regression=False):
    """60 generated three-atom molecules in OGB's layout, with a fifth of the labels missing."""
    random = np.random.RandomState(0)
    kinds = np.arange(60) % 2
    atoms = np.zeros((180, 9), int)
    atoms[:, 0] = 5 + kinds.repeat(3)
    labels = np.where(random.rand(60, columns) < 0.2 * (not regression), "", kinds.astype(str)[:, None])
    tables = {
        "raw/num-node-list": np.full(60, 3),
        "raw/num-edge-list": np.full(60, 2),
        "raw/node-feat": atoms,
        "raw/edge": np.tile([[0, 1], [1, 2]], (60, 1)),
        "raw/edge-feat": random.randint(2, size=(120, 3)),
        "raw/graph-label": labels,
    }
    tables |= {
        f"split/scaffold/{part}": np.arange(20) + 20 * at
        for at, part in enumerate(("train", "valid", "test"))
    }
    for table, values in tables.items():
        path, text = Path("data", name.replace("-", "_"), f"{table}.csv.gz"), io.BytesIO()
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(text, values, "%s", ",")
        path.write_bytes(gzip.compress(text.getvalue()))
    return labels


@pytest.mark.parametrize(
    ("name", "columns", "metric"),
    [
        ("ogbg-molhiv", 1, "roc_auc"),
        ("ogbg-moltox21", 12, "roc_auc"),
        ("ogbg-molmuv", 17, "average_precision"),
        ("ogbg-molesol", 1, "rmse"),
    ],
)
def test_molecules_with_missing_labels_train_and_our_metrics_equal_ogbs(cli, name, columns, metric):
    labels = write_molecules(name, columns, metric == "rmse")
    dataset = load(name, Path("data"))
    rows = dataset.splits["scaffold"]["test"]
    assert rows.tolist() == [row for row in range(40, 60) if (labels[row] != "").any()]
    predictions = Predictions(
        dataset.task, torch.randn(len(rows), len(dataset.task.outputs)), dataset.graph.y[rows]
    )
    assert dataset.scorers[metric](predictions) == pytest.approx(
        load_metric(metric, replace(dataset, scorers={})).score(predictions)
    )
    flags = ["--model", "gin", "--hidden", 8, "--layers", 1, "--lr", 0.02, "--epochs", 60]
    score = cli.json("finetune", "--dataset", name, "--data-dir", "data", *flags)["metrics"]["test"][metric]
    assert score < 0.25 if metric == "rmse" else score > 0.95


def test_ogb_neither_phones_home_nor_prompts_nor_reads_its_cache(cli):
    write_molecules("ogbg-molhiv", 1)
    Path("data/ogbg_molhiv/processed").mkdir()
    for cache in ("data_processed", "geometric_data_processed.pt"):
        Path("data/ogbg_molhiv/processed", cache).write_text("not a pickle")
    Path("site").mkdir()
    Path("site/outdated.py").write_text("open('imported', 'w')")
    command = [*PROGRAM, "finetune", "--dataset", "ogbg-molhiv", "--data-dir", "data"]
    subprocess.run(
        [*command, *map(str, SMALL)],
        stdin=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": "site"},
        check=True,
    )
    assert not Path("imported").exists()


def test_molecule_files_that_disagree_are_refused(cli):
    write_molecules("ogbg-molhiv", 1)
    shutil.copy("data/ogbg_molhiv/raw/num-edge-list.csv.gz", "data/ogbg_molhiv/raw/num-node-list.csv.gz")
    assert "counts of graphs, nodes or edges differ" in cli.error(
        "finetune", "--dataset", "ogbg-molhiv", "--data-dir", "data"
    )


@pytest.mark.parametrize(
    ("name", "sizes", "train"),
    [("bace", (51_577, 55_768, 174, 2), 1210), ("esol", (14_991, 15_428, 174, 1), 902)],
)
def test_real_molecules(data_dir, name, sizes, train):
    dataset = load(f"ogbg-mol{name}", data_dir)
    assert counts(dataset) == sizes
    assert len(dataset.splits["scaffold"]["train"]) == train
    assert (dataset.graph.edge_attr.sum(1) == 3).all()
