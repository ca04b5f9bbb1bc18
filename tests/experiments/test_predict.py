"""predict, embed and evaluate on new data, from the shell and from Python."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from conftest import SMALL, generated_arrays, history, interrupted, split_of
from customers import QUICK, TABLES, generated_customers, read, write
from pandas.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close
from torch_geometric.data import Data

from vecformer_cli import experiments
from vecformer_cli.core import Predictions, Task, VecformerError
from vecformer_cli.nn import VecFormer
from vecformer_cli.training.calibration import calibrate

NODES, EDGES = generated_customers()
NEW = ("--nodes", "feb_nodes.csv", "--edges", "feb_edges.csv")


@pytest.fixture
def trained(cli):
    write(NODES, EDGES)
    return cli.json("finetune", *TABLES, *QUICK, "--out", "run")


def predicted(cli, *arguments):
    outcome = cli("predict", "run", *arguments, "--out", "out.csv", "--force")
    assert outcome.code == 0, outcome.stderr
    return read("out.csv"), outcome.stderr


def test_own_graph_keeps_ids_order_and_class_names_and_agrees_with_the_scores(cli, trained):
    table, notes = predicted(cli)
    assert list(table) == ["id", "prediction", "confidence", "p_no", "p_yes"] and "drift" not in notes
    assert table["id"].tolist() == NODES["id"].tolist()
    np.testing.assert_allclose(table["p_no"] + table["p_yes"], 1)
    assert (table["confidence"] == table[["p_no", "p_yes"]].max(axis=1)).all()
    test = split_of("run")["test"].numpy()
    assert (table["prediction"] == NODES["churned"])[test].mean() == trained["metrics"]["test"]["accuracy"]
    assert "--force" in cli.error("predict", "run", "--out", "out.csv")
    assert "also an input" in cli.error("predict", "run", "--out", "nodes.csv", "--force")
    assert "keeps its settings" in cli.error("predict", "run", "--set", "hidden=8")


def test_columns_are_matched_by_name_and_labels_are_not_read(cli, trained):
    own = predicted(cli)[0]
    shuffled = (
        NODES.sample(frac=1, random_state=0).iloc[:, ::-1].drop(columns="email").assign(churned="?!", more=1)
    )
    write(shuffled, EDGES[::-1], "feb_")
    Path("nodes.csv").unlink()
    assert_frame_equal(predicted(cli, *NEW)[0], own.loc[shuffled.index].reset_index(drop=True), atol=1e-5)
    write(NODES.drop(columns="spend"), EDGES, "feb_")
    assert "lacks the column 'spend'" in cli.error("predict", "run", *NEW)
    assert "--edges is missing" in cli.error("predict", "run", *NEW[:2])


def test_a_new_graph_is_predicted_and_scored(cli, trained):
    nodes, edges = generated_customers(600, seed=1)
    write(nodes, edges, "feb_")
    table, notes = predicted(cli, *NEW)
    known = nodes["churned"] != ""
    score = roc_auc_score(nodes["churned"][known] == "yes", table["p_yes"][known])
    assert score > 0.9 and "drift" not in notes
    assert cli.json("evaluate", "run", *NEW)["metrics"]["test"]["roc_auc"] == pytest.approx(score)
    write(nodes.assign(churned="YES"), edges, "feb_")
    assert (
        cli.json("evaluate", "run", *NEW)["metrics"]["test"]["accuracy"]
        == (table["prediction"] == "yes").mean()
    )
    write(nodes.assign(churned="maybe"), edges, "feb_")
    assert "row 2: 'maybe' is none of the run's classes" in cli.error("evaluate", "run", *NEW)


def test_rows_that_were_trained_on_are_not_tested_in_another_file(cli, trained):
    write(NODES[::-1], EDGES, "feb_")
    assert cli.json("evaluate", "run", *NEW)["metrics"]["test"] == pytest.approx(trained["metrics"]["test"])


def test_drift_and_unseen_categories_are_named(cli, trained):
    nodes, edges = generated_customers(seed=1)
    write(
        nodes.assign(spend=nodes["spend"] * 100, plan=nodes["plan"].replace("pro", "gold")),
        edges[:300],
        "feb_",
    )
    notes = predicted(cli, *NEW)[1]
    assert (
        "never saw: gold" in notes
        and "drifted from the training data in 'spend', 'plan', the nodes' degrees." in notes
    )


@pytest.mark.parametrize("kind", ["multiclass", "multilabel"])
def test_calibration_undoes_overconfidence(kind):
    torch.manual_seed(0)
    honest, bias = torch.randn(20_000, 3), torch.tensor([1.0, 0, -1])
    y = honest.softmax(1).multinomial(1)[:, 0] if kind == "multiclass" else honest.sigmoid().bernoulli()
    task = Task(kind, ("a", "b", "c"))
    assert_close(
        calibrate(Predictions(task, 4 * honest, y), "temperature").apply(4 * honest),
        honest,
        atol=0.05,
        rtol=0.05,
    )
    assert_close(
        calibrate(Predictions(task, 4 * honest + bias, y), "bias").apply(4 * honest + bias),
        honest,
        atol=0.06,
        rtol=0.05,
    )


def test_embeddings_and_codes(cli):
    write(NODES, EDGES)
    cli.json("pretrain", *TABLES, *SMALL[:8], "--out", "codes")
    cli.json("finetune", "--from", "codes", "--epochs", 3, "--out", "run")
    for out in ("e.parquet", "e.csv", "e.npy"):
        cli.json("embed", "run", "--out", out)
    table = pd.read_parquet("e.parquet")
    assert table.shape == (400, 17) and table["id"].tolist() == NODES["id"].tolist()
    assert_frame_equal(read("e.csv"), table, check_dtype=False)
    assert np.array_equal(np.load("e.npy"), table.drop(columns="id"))
    setup = experiments.load("run").set_up()
    logits = setup.calibration.apply(
        setup.estimator.model.readout.classifier.linear(torch.from_numpy(np.load("e.npy")))
    )
    np.testing.assert_allclose(
        logits.softmax(1)[:, 1].detach(), experiments.predict("run")["p_yes"], atol=1e-5
    )
    codes = pd.read_parquet(cli.json("embed", "codes", "--codes")["out"])
    assert 1 < codes["feature_code"].nunique() <= 8 and 1 < codes["structure_code"].nunique() <= 6
    assert "only pretrained" in cli.error("predict", "codes")
    cli.json("finetune", *TABLES, *QUICK, "--out", "gcn")
    assert "codebooks" in cli.error("embed", "gcn", "--codes")


def test_other_kinds_of_data_need_no_labels_either(cli, graph, collection):
    cli.json("finetune", "--dataset", graph, *QUICK, "--out", "run")
    np.savez(
        "new.npz",
        **{name: array for name, array in generated_arrays(seed=1).items() if name != "node_labels"},
    )
    assert (
        predicted(cli, "--dataset", "new.npz")[0]["prediction"].astype(int) == np.arange(150) % 3
    ).mean() > 0.9
    cli.json("finetune", "--dataset", collection, *QUICK, "--out", "run", "--force")
    (collection / "TOY_graph_labels.txt").unlink()
    assert (predicted(cli)[0]["prediction"].astype(int) == 2 * (np.arange(80) % 2) - 1).mean() > 0.9
    assert cli.json("embed", "run")["rows"] == 80


def test_dataframes_give_what_files_give_and_the_run_keeps_them(cli, trained):
    arguments = {
        "nodes": NODES,
        "edges": EDGES,
        "label": "churned",
        "model": "gcn",
        "hidden": 16,
        "epochs": 40,
        "lr": 0.02,
    }
    interrupted(("finetune", 5), out="api", **arguments)
    shutil.move("api", "moved")
    assert experiments.finetune(out="moved", resume=True).metrics == trained["metrics"]
    assert_frame_equal(experiments.predict("moved"), experiments.predict("run", nodes=NODES, edges=EDGES))
    del arguments["model"]
    assert (
        experiments.compare(models="gcn", seeds=1, **arguments).models[0].mean
        == trained["metrics"]["test"]["roc_auc"]
    )


def pyg_graph(seed=0):
    x, y, edges = map(torch.from_numpy, generated_arrays(seed=seed).values())
    return Data(x, edges.T, y=y)


def test_pyg_data_with_masks(cli):
    graph, part = pyg_graph(), torch.arange(150) // 50
    graph.train_mask, graph.val_mask, graph.test_mask = (part == number for number in range(3))
    graph.y[0] = -1
    result = experiments.finetune(dataset=graph, model="sage", epochs=40, lr=0.02)
    assert split_of(result.run)["train"].tolist() == list(range(1, 50))
    new = pyg_graph(seed=1)
    table = experiments.predict(result.run, dataset=Data(new.x.to_sparse_csr(), new.edge_index))
    accuracy = (table["prediction"].astype(int) == new.y.numpy()).mean()
    assert 0.85 < accuracy == experiments.evaluate(result.run, dataset=new).metrics["test"]["accuracy"]


def test_the_module_in_a_loop_of_ones_own(device):
    torch.manual_seed(0)
    graph, model = pyg_graph().to(device), VecFormer(12, 3, hidden=16, codes=8, tokens=4).to(device)
    optimiser, first = (
        torch.optim.Adam(model.parameters(), 0.02),
        model.reconstruction_loss(graph.x, graph.edge_index),
    )
    for step in range(60):
        optimiser.zero_grad()
        if step < 20:
            loss = last = model.reconstruction_loss(graph.x, graph.edge_index)
        else:
            loss = F.cross_entropy(model(graph.x, graph.edge_index)[:90], graph.y[:90])
        loss.backward()
        optimiser.step()
    before = model.eval()(graph.x, graph.edge_index)
    assert last < first and (before.argmax(1) == graph.y)[90:].float().mean() > 0.85
    graph.edge_index[0] = graph.edge_index[0].flip(0)
    fresh = VecFormer(12, 3, hidden=16, codes=8, tokens=4).to(device).eval()
    fresh.load_state_dict(model.state_dict())
    assert_close(model(graph.x, graph.edge_index), fresh(graph.x, graph.edge_index))
    with pytest.raises(VecformerError, match="Did you mean 'hidden'"):
        VecFormer(12, 3, hiden=8)


def test_tensorboard_has_each_epoch_once(cli, graph):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    interrupted(
        ("finetune", 3),
        dataset=graph,
        out="run",
        hidden=8,
        pretrain={"epochs": 2},
        epochs=5,
        tensorboard=True,
    )
    cli.json("finetune", "--resume", "--out", "run")
    events = EventAccumulator("run").Reload()
    logged = [event.value for stage in ("pretrain", "finetune") for event in events.Scalars(f"{stage}/loss")]
    assert logged == pytest.approx([record["loss"] for record in history("run")])


def test_later_tables_are_read_as_the_first_was(cli):
    nodes = NODES.rename(columns={"id": "customer"}).assign(
        visits=[f"{1 + number % 9}.200,0" for number in range(400)]
    )
    write(nodes, EDGES)
    cli.json("finetune", *TABLES[:4], "--label", "churned", "--directed", *QUICK, "--out", "run")
    write(nodes.assign(visits=nodes["visits"].str[:-2]).reset_index(), EDGES[["b", "a"]], "feb_")
    assert_frame_equal(predicted(cli, *NEW)[0], predicted(cli)[0])
    assert "also an input" in cli.error("predict", "run", *NEW, "--out", "nodes.csv", "--force")


def test_a_run_from_another_keeps_its_own_copy_of_data_from_memory(cli):
    graph = pyg_graph()
    tables = {
        "nodes": {"id": range(150), "y": graph.y},
        "edges": graph.edge_index.T.tolist(),
        "features": pd.DataFrame(graph.x),
    }
    experiments.pretrain(**tables, label="y", hidden=8, pretrain={"epochs": 1}, out="parent")
    experiments.finetune(start_from="parent", epochs=1, out="child")
    shutil.rmtree("parent")
    assert_frame_equal(experiments.predict("child"), experiments.predict("child", **tables))
