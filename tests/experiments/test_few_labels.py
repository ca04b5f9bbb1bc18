"""Tables with a few labels, and which nodes to label next."""

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_run, generated_communities, interrupted

import vecformer

QUICK = {"model": "vecformer", "hidden": 32, "pretrain": {"epochs": 5}, "epochs": 30}
FILES = ("--nodes", "nodes.csv", "--edges", "edges.csv")
NODES, EDGES = generated_communities()


def labelled_at(rows):
    return NODES.assign(label=NODES["label"].where(NODES.index.isin(rows)))


def some_of_each(count):
    return labelled_at(NODES.groupby("label").head(count).index)


def accuracy(result):
    return (result.predict()["prediction"] == NODES["label"]).mean()


def write(nodes):
    nodes.to_csv("nodes.csv", index=False)
    EDGES.to_csv("edges.csv", index=False)


@pytest.mark.parametrize("count", [1, 20])
def test_every_label_trains_and_the_note_says_why_there_is_no_score(cli, count):
    write(some_of_each(count))
    result = cli.json(
        "finetune",
        *FILES,
        "--label",
        "label",
        "--model",
        "vecformer",
        "--hidden",
        32,
        "--pretrain-epochs",
        5,
        "--epochs",
        30,
    )
    assert result["metrics"] == {} and "no score" in result["notes"][0]
    run = vecformer.load(result["run"])
    assert len(run.trained.split["train"]) == 3 * count
    assert accuracy(run) > 0.8
    assert cli("report", result["run"]).code == 0
    assert "trained on all the rows" in cli.error("evaluate", result["run"])
    later = vecformer.evaluate(run, nodes=NODES, edges=EDGES)
    assert later.rows == {"test": len(NODES) - 3 * count}


def test_self_training_beats_the_labels_alone(cli):
    data = {"nodes": some_of_each(2), "edges": EDGES, "label": "label", **QUICK}
    taught, alone = (accuracy(vecformer.finetune(**data, self_training=each)) for each in (True, False))
    assert taught > alone + 0.03


def test_a_split_that_is_asked_for_and_a_comparison_still_score(cli):
    data = {"nodes": some_of_each(20), "edges": EDGES, "label": "label", "epochs": 2}
    assert vecformer.finetune(**data, model="gcn", split="stratified").rows == {"valid": 12, "test": 12}
    assert vecformer.compare(**data, models="mlp", split="5-fold").models[0].mean > 0
    with pytest.raises(vecformer.VecformerError, match="leaves no row to score"):
        vecformer.compare(**data, models="mlp", split="all")


def test_no_held_out_label_reaches_self_training(cli):
    part = np.where(
        NODES.index.isin(some_of_each(3).dropna().index), "train", np.where(NODES.index % 5, "test", "valid")
    )
    relabelled = NODES.assign(label=NODES["label"].where(part != "test", "a"))
    runs = [
        vecformer.finetune(nodes=each.assign(part=part), edges=EDGES, label="label", split="part", **QUICK)
        for each in (NODES, relabelled)
    ]
    assert runs[0].predict().equals(runs[1].predict())


@pytest.mark.parametrize("batching", ["whole", "sampled"])
def test_self_training_resumes_and_starts_from_codebooks(cli, batching):
    write(some_of_each(3))
    data = {"nodes": "nodes.csv", "edges": "edges.csv", **QUICK, "batching": batching}
    vecformer.finetune(**data, label="label", out="whole")
    interrupted(("finetune", 4), **data, label="label", out="broken")
    vecformer.finetune(out="broken", resume=True)
    assert_same_run("whole", "broken")
    codes = vecformer.pretrain(
        nodes=NODES.drop(columns="label"), edges=EDGES, hidden=32, epochs=5, batching=batching
    )
    result = vecformer.finetune(
        start_from=codes, nodes="nodes.csv", edges="edges.csv", label="label", epochs=40
    )
    assert result.metrics == {} and accuracy(result) > 0.7


def test_a_few_class_numbers_with_gaps_are_classes(cli):
    labels = pd.Series([0, 1, 2, 3, 5, 6, 6, 0]).reindex(NODES.index)
    result = vecformer.finetune(
        nodes=NODES.assign(label=labels), edges=EDGES, label="label", model="mlp", epochs=1
    )
    assert result.trained.task.kind == "multiclass"


def test_without_labels_each_community_gets_a_suggestion(cli):
    write(NODES.assign(label=None))
    assert cli.json("suggest", *FILES, "--label", "label", "--count", 3, "--out", "next.csv")["rows"] == 3
    chosen = pd.read_csv("next.csv")
    assert list(chosen) == ["id", "rank"]
    assert set(NODES.set_index("id")["label"][chosen["id"]]) == {"a", "b", "c"}
    nodes = labelled_at(NODES.index[NODES["id"].isin(chosen["id"])])
    assert accuracy(vecformer.finetune(nodes=nodes, edges=EDGES, label="label", **QUICK)) > 0.85


def test_what_is_labelled_is_skipped_and_what_is_unknown_comes_first(cli):
    nodes = labelled_at(NODES.query("label != 'c'").groupby("label").head(20).index)
    result = vecformer.finetune(nodes=nodes, edges=EDGES, label="label", **QUICK)
    blank = set(nodes["id"][nodes["label"].isna()])
    for arguments in (
        {"run": result},
        {"run": result, "nodes": NODES.drop(columns="label"), "edges": EDGES},
        {"nodes": nodes, "edges": EDGES, "label": "label"},
    ):
        assert set(vecformer.suggest(**arguments, count=len(NODES))["id"]) == blank
        first = vecformer.suggest(**arguments, count=3)["id"][0]
        assert NODES.set_index("id")["label"][first] == "c"


def test_suggestions_replace_no_input_and_bad_requests_are_refused(cli, collection):
    write(NODES)
    assert "nodes.csv" in cli.error("suggest", *FILES, "--out", "nodes.csv", "--force")
    assert "--count" in cli.error("suggest", *FILES, "--count", 0)
    assert "Every row has a label" in cli.error("suggest", *FILES, "--label", "label")
    assert "Train a run" in cli.error("suggest", "--dataset", collection)
    run = vecformer.finetune(dataset=collection, model="gin", epochs=1)
    assert set() < set(vecformer.suggest(run, count=80)["id"]) <= set(run.trained.split["test"].tolist())
