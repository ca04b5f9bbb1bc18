"""From two tables to a dataset: columns, labels, edges, features and splits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from conftest import settings_with
from customers import QUICK, TABLES, generated_customers, read, write
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import QuantileTransformer
from torch.testing import assert_close

from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets.splits import choose_split
from vecformer_cli.datasets.tabular.columns import QUANTILES, Quantity
from vecformer_cli.datasets.tabular.splits import stratified
from vecformer_cli.estimators import memory
from vecformer_cli.runs.setup import encode, load_dataset

NODES, EDGES = generated_customers()
ONE_EPOCH = (*QUICK, "--epochs", 1)


@pytest.fixture
def tables(cli):
    write(NODES, EDGES)
    return TABLES


def loaded(nodes=NODES, edges=EDGES, **settings):
    """The dataset, its split, and its graph with features."""
    resolved = settings_with(**{"nodes": nodes, "edges": edges, "label": "churned"} | settings)
    split = choose_split(dataset := load_dataset(resolved, None), resolved.run.split)
    return dataset, split, dataset.fitted_features.apply(dataset.graph, dataset.fitted_features.fit(split))


def assert_same_graph(first, second):
    for key in ("x", "edge_index", "y"):
        assert_close(first[2][key].to_dense(), second[2][key].to_dense(), atol=0, rtol=0)


def test_it_says_what_it_understood_and_learns(cli, tables):
    outcome = cli("finetune", *tables, *QUICK, "--json")
    for line in (
        "age: number, with blanks",
        "spend: number, skewed",
        "plan: category, 3 values",
        "active: boolean",
        "joined: date",
        "email: left out, as it is an identifier",
        "note: left out, as it is free text",
        "40 nodes have none",
    ):
        assert line in outcome.stderr
    assert "leak" not in outcome.stderr
    assert json.loads(outcome.stdout)["metrics"]["test"]["roc_auc"] > 0.9


@pytest.mark.parametrize(
    "leak",
    [lambda y: y.map({"yes": "left", "no": "stayed"}), lambda y: (y == "yes") * 50 + np.arange(400) % 7],
)
def test_a_column_that_gives_the_label_away_is_named(cli, tables, leak):
    write(NODES.assign(status=leak(NODES["churned"])), EDGES)
    assert "--ignore status" in cli("finetune", *tables, *ONE_EPOCH).stderr
    assert "status" not in cli("finetune", *tables, *ONE_EPOCH, "--ignore", "status").stderr


def european(path):
    frame = NODES.assign(
        id=" " + NODES["id"],
        joined=pd.to_datetime(NODES["joined"]).dt.strftime("%d/%m/%Y"),
        active=NODES["active"].str.upper(),
        plan=NODES["plan"].where(NODES.index % 2 == 0, NODES["plan"].str.title()),
        churned=NODES["churned"].where(NODES.index % 5 > 0, NODES["churned"].str.title()),
    ).rename(columns=str.upper)
    text = frame.to_csv(sep=";", decimal=",", index=False, na_rep="n/a", lineterminator="\r\n")
    Path(path).write_bytes(f"\ufeffKunden;;;;;;;;\r\n\r\n{text};;;;;;;;\r\n".encode())


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("nodes.csv", european),
        ("nodes.csv.gz", NODES.to_csv),
        ("nodes.tsv", lambda path: NODES.to_csv(path, sep="\t", index=False)),
        ("nodes.parquet", NODES.astype({"joined": "datetime64[ns]", "plan": "category"}).to_parquet),
        ("nodes.xlsx", lambda path: NODES.to_excel(path, index=False, startrow=1)),
    ],
)
def test_nodes_as_people_save_them(tmp_path, name, save):
    save(tmp_path / name)
    assert_same_graph(loaded(tmp_path / name), loaded())


@pytest.mark.parametrize(
    "text",
    [
        EDGES.to_csv(header=False, index=False),
        EDGES.to_csv(),
        EDGES.to_csv(sep=" ", header=False, index=False).lower(),
        "# Directed graph: toy\n# Nodes: 400 Edges: 9\n# FromNodeId\tToNodeId\n"
        + EDGES.to_csv(sep="\t", header=False, index=False),
        EDGES.set_axis(["Source", "Target"], axis=1).to_csv(index_label="edge"),
        pd.concat([EDGES, EDGES[["b", "a"]].set_axis(["a", "b"], axis=1)]).to_csv(index=False),
    ],
    ids=["no header", "index", "spaces", "SNAP", "named", "both ways"],
)
def test_edges_as_people_save_them(tmp_path, text):
    (tmp_path / "edges.txt").write_text(text)
    assert_same_graph(loaded(edges=tmp_path / "edges.txt"), loaded())


def test_accents_are_equal_however_they_are_composed():
    mixed, plain = (
        ["Zürich", "Zu\u0308rich", "Bern", "Bern"] * 100,
        ["Zürich", "Zürich", "Bern", "Bern"] * 100,
    )
    assert_same_graph(*(loaded(NODES.assign(plan=names[::-1], churned=names)) for names in (mixed, plain)))


def test_direction_and_weights():
    edges = pd.DataFrame(
        {"w": [1, 2, 1, 4, 9], "to": ["NA", "NA", "C#", "2.1", "2.1"], "of": ["C#", "C#", "NA", "NA", "2.1"]}
    )

    def weights(**settings):
        graph = loaded(edges=edges, source="of", weight="w", **settings)[2]
        return dict(zip(map(tuple, graph.edge_index.T.tolist()), graph.edge_weight.tolist(), strict=True))

    assert weights(directed=True) == pytest.approx({(3, 0): 9 / 8, (0, 3): 3 / 8, (0, 2): 12 / 8})
    assert weights() == pytest.approx({(3, 0): 6 / 7, (0, 3): 6 / 7, (0, 2): 8 / 7, (2, 0): 8 / 7})


def test_feature_files_agree_and_stay_sparse(tmp_path):
    matrix, nodes = (
        sp.random_array((400, 60), density=0.05, rng=0, format="csr") > 0,
        NODES[["id", "churned"]],
    )
    np.save(tmp_path / "x.npy", matrix.toarray())
    sp.save_npz(tmp_path / "x.npz", matrix.tocsc())
    listed = {name: matrix[[row]].indices.tolist() * 2 for row, name in enumerate(NODES["id"])}
    (tmp_path / "x.json").write_text(json.dumps(dict(reversed(listed.items()))))
    for name in ("x.npy", "x.npz", "x.json"):
        x = loaded(nodes, features=tmp_path / name)[2].x
        assert x.is_sparse_csr and np.array_equal(x.to_dense(), matrix.toarray())
    with pytest.raises(VecformerError, match="399 nodes need one row each"):
        loaded(nodes[1:], EDGES[~EDGES.isin(["NA"]).any(axis=1)], features=tmp_path / "x.npy")


def test_a_matrix_beside_shuffled_numbers_is_in_doubt():
    nodes, edges = (
        pd.DataFrame({"id": [2, 0, 1, 3, 4, 5], "churned": [*"aaabbb"]}),
        pd.DataFrame({"a": [0], "b": [1]}),
    )
    x = np.arange(1, 7)[:, None]
    with pytest.raises(VecformerError, match="feature_rows='id'"):
        loaded(nodes, edges, features=x)
    assert loaded(nodes, edges, features=x, feature_rows="id")[2].x[:3, 0].tolist() == [3, 1, 2]
    assert loaded(nodes, edges, features=x, feature_rows="table")[2].x[:3, 0].tolist() == [1, 2, 3]


def test_a_graph_without_features_learns_from_its_structure(cli):
    degree = pd.concat([EDGES["a"], EDGES["b"]]).value_counts().reindex(NODES["id"], fill_value=0).to_numpy()
    write(NODES[["id"]].assign(churned=degree > np.median(degree)), EDGES)
    assert (
        cli.json("finetune", *TABLES, *QUICK, "--model", "sage", "--out", "run")["metrics"]["test"]["roc_auc"]
        > 0.95
    )
    assert cli.json("predict", "run", "--edges", "edges.csv")["rows"] == (degree > 0).sum()


@pytest.mark.parametrize(
    ("values", "kind", "outputs", "unlabelled"),
    [
        (["10", "2", "2.0", ""], "binary", ("2", "10"), 100),
        (["EU", "NA", "APAC", "eu".upper()], "multiclass", ("APAC", "EU", "NA"), 0),
        (["cat", "dog", "NA", "cat"], "binary", ("cat", "dog"), 100),
        (["None", "mild", "severe", "n/a"], "multiclass", ("mild", "None", "severe"), 100),
        (["0.5", "1", "2", "NaN"], "regression", ("churned",), 100),
    ],
)
def test_what_a_label_column_means(values, kind, outputs, unlabelled):
    dataset, split, _ = loaded(NODES.assign(churned=values * 100))
    assert (dataset.task.kind, dataset.task.outputs) == (kind, outputs)
    assert sum(map(len, split.values())) == 400 - unlabelled


def test_regression_in_any_unit_and_several_labels(cli):
    price = 1e9 + 5e4 * (np.log(NODES["spend"]) + (NODES["plan"] == "pro"))
    write(NODES.assign(price=price, pro=NODES["active"]), EDGES)
    arguments = (
        "finetune",
        *TABLES[:6],
        *QUICK,
        "--model",
        "sage",
        "--epochs",
        80,
        "--force",
        "--out",
        "run",
    )
    scores = cli.json(*arguments, "--label", "price")["metrics"]["test"]
    cli.json("predict", "run", "--out", "prices.csv")
    assert scores["r2"] > 0.7 and 1e3 < scores["rmse"] < price.std() / 2
    assert np.std(pd.read_csv("prices.csv")["prediction"] - price) < price.std() / 2
    assert cli.json(*arguments, "--label", "churned,pro")["metrics"]["test"]["roc_auc"] > 0.9
    cli.json("predict", "run", "--out", "both.csv")
    assert list(read("both.csv")) == ["id", "prediction", "confidence", "p_churned", "p_pro"]
    assert set(read("both.csv")["prediction"]) == {"", "churned", "pro", "churned|pro"}


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(0, 99))
def test_stratified_splits_share_out_every_class(sizes, seed):
    y = torch.tensor([-1, *np.arange(len(sizes)).repeat(sizes)])
    split = stratified(Task.of_classes(range(len(sizes))), y, seed)
    assert sorted(torch.cat(list(split.values())).tolist()) == list(range(1, len(y)))
    train, valid, test = (y[rows].bincount(minlength=len(sizes)) for rows in split.values())
    for label, size in enumerate(sizes):
        assert train[label] >= 1 and (
            size < 3 or max(1, size // 5) <= valid[label] == test[label] <= size / 5 + 1
        )


def test_splits_by_column_time_and_group():
    nodes = NODES.assign(Part=["Train", "train", "val", "TEST"] * 100, shop=np.arange(400) % 17)
    _, split, graph = loaded(nodes, split="part")
    assert [set((rows % 4).tolist()) for rows in split.values()] == [{0, 1}, {2}, {3}]
    _, split, graph = loaded(nodes, split="time:joined")
    days = [nodes["joined"][rows.numpy()] for rows in split.values()]
    assert days[0].max() < days[1].min() <= days[1].max() < days[2].min() and abs(len(days[2]) - 72) < 3
    assert "'joined'" not in dict(graph.columns)
    _, split, graph = loaded(nodes, split="group:shop")
    assert sum(len(set((rows % 17).tolist())) for rows in split.values()) == 17 and "'shop'" not in dict(
        graph.columns
    )
    _, split, _ = loaded(nodes.replace({"val": "train"}), split="part")
    assert len(split["valid"]) > 40 and set((split["test"] % 4).tolist()) == {3}


def changed(frame, row, **cells):
    frame = frame.astype(object)
    frame.loc[row, list(cells)] = list(cells.values())
    return frame


@pytest.mark.parametrize(
    ("nodes", "edges", "flags", "says"),
    [
        (changed(NODES, 7, id="00005"), EDGES, (), "nodes.csv, row 9: the id '00005' is also in row 7"),
        (changed(NODES, 7, id=""), EDGES, (), "nodes.csv, row 9: 'id' is blank"),
        (
            NODES,
            changed(EDGES, 3, b="12"),
            (),
            "edges.csv, row 5: '12' is not an id in nodes.csv, which has '00012'",
        ),
        (NODES, changed(EDGES, 3, b=""), (), "edges.csv, row 5: 'b' is blank"),
        (changed(NODES, 7, spend="inf"), EDGES, (), "nodes.csv, row 9: 'inf' in 'spend' is infinite"),
        (changed(NODES, 7, spend="12..5"), EDGES, (), "row 9: '12..5' in 'spend' is not a number"),
        (NODES.assign(joined=["03/04/2024", "05/04/2024"] * 200), EDGES, (), "--set dates=dmy"),
        (NODES.assign(churned="no"), EDGES, (), "'churned' has 1 class"),
        (NODES.assign(churned=""), EDGES, (), "blank in every row"),
        (changed(NODES.reindex(range(401)), 400, id="Total"), EDGES, (), "row 402: 'Total' has no edges"),
        (NODES[:0], EDGES, (), "nodes.csv has a header but no rows"),
        (NODES, EDGES[:0], (), "edges.csv has no edges"),
        (NODES, EDGES[["a"]], (), "two columns"),
        (NODES, EDGES.assign(w=-1), ("--weight", "w"), "row 2: the weight in 'w' is blank or negative"),
        (NODES, EDGES, ("--label", "churn"), "Did you mean 'churned'"),
        (NODES, EDGES, ("--label", ""), "--label"),
        (NODES, EDGES, ("--ignore", "colour"), "no column 'colour'"),
        (NODES, EDGES, ("--split", "plan"), "--split group:plan"),
        (NODES, EDGES, ("--features", "nodes.csv"), "--features takes"),
        (NODES, EDGES, ("--dataset", "citeseer"), "Leave one out"),
    ],
)
def test_bad_tables_name_the_file_the_row_and_the_fix(cli, nodes, edges, flags, says):
    write(nodes, edges)
    assert says.replace("nodes.csv", "").replace("edges.csv", "") in cli.error(
        "finetune", *TABLES, *flags
    ).replace(f"{Path.cwd()}/", "").replace("nodes.csv", "").replace("edges.csv", "")
    assert not Path("runs").exists()


def test_unknown_nodes_are_dropped_only_on_request(cli):
    write(NODES, changed(EDGES, 3, b="stranger"))
    assert "Leaving out 1 edges" in cli("finetune", *TABLES, *ONE_EPOCH, "--set", "unknown_nodes=drop").stderr


def test_a_job_too_large_is_refused_with_flags_that_fit(cli, tables, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 30 << 20)
    message = cli.error("finetune", *tables, "--hidden", 4096)
    assert not Path("runs").exists()
    flags = message.partition("would fit with ")[2].rstrip(".").split()
    assert cli.json("finetune", *tables, *flags, "--epochs", 1, "--pretrain-epochs", 1)["params"]


def test_pretraining_needs_no_label_but_never_reads_one_as_a_feature(cli, tables):
    small = ("--hidden", 8, "--codes", 4, "--tokens", 2, "--epochs", 2)
    cli.json("pretrain", *tables[:6], *small, "--ignore", "churned", "--out", "blind")
    assert cli.json("finetune", "--from", "blind", "--label", "churned", "--epochs", 2)["metrics"]["test"]
    cli.json("pretrain", *tables[:6], *small, "--out", "peeked")
    assert "cannot now be the label" in cli.error("finetune", "--from", "peeked", "--label", "churned")


def test_an_ogb_folder(cli, graph):
    arrays = np.load(graph)
    parts = {
        "raw/edge": arrays["edges"],
        "raw/node-feat": arrays["node_features"],
        "raw/node-label": arrays["node_labels"],
        "raw/num-node-list": [150],
        **{
            f"split/time/{part}": rows
            for part, rows in zip(
                ("train", "valid", "test"), np.split(np.arange(150), [90, 120]), strict=True
            )
        },
    }
    for name, values in parts.items():
        Path("ogbn_toy", name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(values).to_csv(f"ogbn_toy/{name}.csv.gz", header=False, index=False)
    np.savez("split.npz", train=np.arange(90), valid=np.arange(90, 120), test=np.arange(120, 150))
    expected = cli.json("finetune", "--dataset", graph, "--split", "split.npz", *QUICK)["metrics"]
    assert cli.json("finetune", "--dataset", "ogbn_toy", *QUICK)["metrics"] == expected
    Path("ogbn_toy/raw/node-feat.csv.gz").unlink()
    assert cli.json("finetune", "--dataset", "ogbn_toy", *ONE_EPOCH)["metrics"] != expected


def test_a_real_ogb_folder_of_molecules_equals_the_named_set(cli, data_dir):
    named = cli.json("finetune", "--dataset", "ogbg-molesol", "--data-dir", data_dir, *ONE_EPOCH)
    folder = cli.json("finetune", "--dataset", data_dir / "ogbg_molesol", *ONE_EPOCH)
    assert folder["metrics"]["test"]["rmse"] == pytest.approx(named["metrics"]["test"]["rmse"])


def test_a_leak_is_named_after_pretraining_too(cli):
    write(NODES.assign(refund=NODES["churned"]), EDGES)
    cli.json("pretrain", *TABLES[:6], "--ignore", "churned", "--hidden", 8, "--epochs", 1, "--out", "codes")
    assert "--ignore refund" in cli("finetune", "--from", "codes", "--label", "churned", "--epochs", 1).stderr


def test_words_that_stand_for_a_blank():
    unknown = NODES.assign(age=NODES["age"].astype(object).where(NODES.index % 5 > 0, "unknown"))
    with pytest.raises(VecformerError, match="missing='WORD'"):
        loaded(unknown)
    assert_same_graph(
        loaded(unknown, missing="Unknown"), loaded(NODES.assign(age=NODES["age"].where(NODES.index % 5 > 0)))
    )
    assert loaded(NODES.assign(churned=[-999, 0.5, 1, 2] * 100), unlabelled="-999")[2].y.isnan().sum() == 100
    assert loaded(NODES.assign(churned=[*"TFNN"] * 100))[0].task.outputs == ("F", "N", "T")


def test_ids_in_an_index_without_a_name(tmp_path):
    NODES.set_index("id").rename_axis(None).to_csv(tmp_path / "nodes.csv")
    assert_same_graph(loaded(tmp_path / "nodes.csv"), loaded())


def test_a_training_reads_each_column_once_and_keeps_no_copy(monkeypatch):
    names, read_cells = [], Quantity.read
    monkeypatch.setattr(Quantity, "read", lambda own, *rest: names.append(own.name) or read_cells(own, *rest))
    settings = settings_with(nodes=NODES, edges=EDGES, label="churned")
    encode(settings, dataset := load_dataset(settings, None))
    assert len(names) == len(set(names)) > 0 and dataset.fitted_features.kept is None


@pytest.mark.parametrize("sign", [1, -1])
def test_ranks_are_those_of_scikit_learn(sign):
    """Whole numbers, as its versions round quantiles differently, which decides ties."""
    values = sign * np.random.default_rng(0).geometric(0.5, 501).astype(float) ** 3
    column = Quantity(name="x", kind="number").fit(values)
    later = np.r_[values + 0.1, -1e9, 1e9, np.nan]
    reference = QuantileTransformer(n_quantiles=QUANTILES).fit(values[:, None])
    reference.quantiles_, later = np.array(column.quantiles)[:, None], np.r_[values, later]
    np.testing.assert_allclose(column._ranked(later), reference.transform(later[:, None])[:, 0], atol=0.006)


def test_a_column_named_like_a_shift_may_be_a_category():
    nodes = NODES.assign(degree=np.arange(len(NODES)) % 3)
    assert ("'degree'", 3) in loaded(nodes, split="degree", categorical="degree")[2].columns
