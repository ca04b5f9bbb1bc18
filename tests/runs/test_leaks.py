"""No score is flattered by rows that were trained on, by the future, or by a column that holds the label."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import SMALL, generated_arrays, generated_tu_files, write_tu
from customers import QUICK, TABLES, generated_customers, write
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.testing import assert_close

from vecformer_cli import experiments
from vecformer_cli.core import Task
from vecformer_cli.datasets.base import Dataset
from vecformer_cli.datasets.graphs import make_graph
from vecformer_cli.datasets.identity import identify, match

NODES, EDGES = generated_customers()
OTHER_NODES, OTHER_EDGES = generated_customers(seed=1)
NEW = ("--nodes", "new_nodes.csv", "--edges", "new_edges.csv")
BRIEF = (*QUICK, "--epochs", 3)


def rows_in_test(result):
    return sum(each["support"] for each in result["per_class"]["test"].values())


def renamed(frame):
    return frame.assign(**{name: "x" + frame[name] for name in frame if name in ("id", "a", "b")})


def test_the_same_nodes_are_known_again_and_reused_ids_are_not(cli):
    write(NODES, EDGES)
    own = rows_in_test(cli.json("finetune", *TABLES, *BRIEF, "--out", "run"))
    changed = OTHER_NODES.assign(churned=NODES["churned"])
    for nodes, edges, rows, assumed in [
        (NODES.round(0)[::-1], EDGES, own, "columns and edges largely agree"),
        (NODES.assign(age=NODES["age"] + 1), OTHER_EDGES, own, "columns largely agree"),
        (changed, EDGES[100:], own, "edges largely agree"),
        (renamed(NODES)[::-1], renamed(EDGES), own, "under other ids"),
        (OTHER_NODES, OTHER_EDGES, 360, "merely reused"),
        (
            pd.concat([NODES, renamed(OTHER_NODES)]),
            pd.concat([EDGES, renamed(OTHER_EDGES)]),
            own + 360,
            "400",
        ),
    ]:
        write(nodes, edges, "new_")
        outcome = cli("evaluate", "run", *NEW, "--json")
        assert assumed in outcome.stderr and rows_in_test(json.loads(outcome.stdout)) == rows


def identity_of(x, edges):
    graph = make_graph(x, edges, np.zeros(len(x), int))
    return identify(graph, Dataset(Task.of_classes("ab"), graph, {})), graph.edge_index


@given(st.integers(0, 999), st.sampled_from([1, 2, 30]), st.sampled_from([1, 3, 10**6]))
def test_a_renumbered_graph_is_recognised_and_a_stranger_is_not(seed, columns, levels):
    random, first = np.random.RandomState(seed), torch.arange(100)

    def drawn():
        return (1 + random.randint(levels, size=(200, columns))) / levels, random.randint(200, size=(2, 800))

    (x, edges), order = drawn(), random.permutation(200)
    earlier = identity_of(x, edges)[0]
    rows = match(earlier, *identity_of(x[order], order.argsort()[edges]), first).rows.numpy()
    assert (rows == order).mean() > 0.95 and np.isin(rows[order < 100], first).all()
    assert (match(earlier, *identity_of(*drawn()), first).rows == -1).all()


def test_graphs_that_were_trained_on_are_not_tested_in_another_folder(cli):
    files = generated_tu_files()
    files["node_attributes"] = np.random.RandomState(0).normal(size=(len(files["node_labels"]), 2))
    own = cli.json("finetune", "--dataset", write_tu("own", files), *BRIEF, "--out", "run")
    again = files | {
        "graph_indicator": 81 - files["graph_indicator"],
        "graph_labels": files["graph_labels"][::-1],
        "node_attributes": files["node_attributes"].round(4),
    }
    result = cli.json("evaluate", "run", "--dataset", write_tu("again", again))
    assert result["per_class"] == own["per_class"]


def test_a_stranger_with_as_many_nodes_is_all_test(cli, graph):
    cli.json("finetune", "--dataset", graph, *BRIEF, "--out", "run")
    np.savez("other.npz", **generated_arrays(seed=1))
    assert rows_in_test(cli.json("evaluate", "run", "--dataset", "other.npz")) == 150


DATED, DAYS = NODES.assign(day=range(400)), ("--split", "time:day", "--weight", "amount")
PAID = EDGES.assign(amount=1.0 + EDGES.index % 3)


@pytest.mark.parametrize("flags", [(), ("--batching", "sampled", "--set", "label_input=0.5")])
@pytest.mark.parametrize("columns", [list(DATED), ["id", "day", "churned"]], ids=["columns", "structure"])
def test_a_later_period_changes_nothing_before_it(cli, flags, columns):
    def trained(name, since):
        later, nodes = DATED["id"][since:].to_numpy(), DATED.copy()
        nodes.loc[since:, ["spend", "plan", "age"]] = [10**6, "gold", np.nan]
        more = pd.DataFrame({"a": DATED["id"], "b": np.resize(later, 400), "amount": 500.0})
        write(nodes[columns], pd.concat([PAID, more[: 400 * len(later)]]))
        result = cli.json("finetune", *TABLES, *DAYS, *SMALL, *flags, "--set", "monitor=none", "--out", name)
        assert cli.json("evaluate", name)["metrics"] == result["metrics"]
        return result["metrics"], load_file(f"{name}/weights-finetune.safetensors")

    plain, test_changed, valid_changed = trained("a", 399), trained("b", 325), trained("c", 245)
    assert plain[0]["valid"] == test_changed[0]["valid"] != valid_changed[0]["valid"]
    assert_close([test_changed[1], valid_changed[1]], [plain[1]] * 2, atol=0, rtol=0)


def test_pretraining_that_saw_the_future_cannot_serve_a_split_by_time(cli):
    write(DATED, PAID)
    flags = (*TABLES, *DAYS[2:], *SMALL[:8])
    cli.json("pretrain", *flags, "--ignore", "day", "--out", "all")
    assert "after the training period" in cli.error("finetune", "--from", "all", *DAYS[:2])
    cli.json("pretrain", *flags, *DAYS[:2], "--out", "past")
    assert cli.json("finetune", "--from", "past", "--epochs", 1)["metrics"]["test"]


def test_the_unit_of_the_weights_is_that_of_training(cli):
    write(NODES, PAID)
    cli.json("finetune", *TABLES, *DAYS[2:], *BRIEF, "--out", "run")
    far = pd.DataFrame({"a": ["xNA"], "b": ["x2.10"], "amount": [1e7]})
    table = experiments.predict(
        "run", nodes=pd.concat([NODES, renamed(NODES[:2])]), edges=pd.concat([PAID, far])
    )
    np.testing.assert_allclose(table["p_yes"][:400], experiments.predict("run")["p_yes"], atol=1e-6)


def test_a_column_that_gives_away_one_rare_class_is_named(cli):
    is_rare, name = NODES.index % 25 == 0, "bank's note, final"
    nodes = NODES.assign(
        churned=NODES["churned"].mask(is_rare, "fraud"), **{name: np.where(is_rare, 7.5, np.nan)}
    )
    nodes.loc[is_rare, name] += np.arange(is_rare.sum())
    write(nodes, EDGES)
    np.save("x.npy", np.c_[np.random.RandomState(0).normal(size=(400, 5)), is_rare])
    leaks = [
        line
        for line in cli("finetune", *TABLES, *BRIEF, "--features", "x.npy").stderr.splitlines()
        if "a leak" in line
    ]
    assert len(leaks) == 2 and leaks[1].startswith("Column 5 of --features")
    flag = shlex.split(leaks[0].partition("from the start with ")[2])
    outcome = cli("finetune", *TABLES, *BRIEF, *flag)
    assert outcome.code == 0 and "a leak" not in outcome.stderr
