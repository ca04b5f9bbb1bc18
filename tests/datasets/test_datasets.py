"""Benchmarks, graph files, split files and the feature encoding."""

import os
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import SMALL, counts, generated_arrays, history, load
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.io import read_npz, read_planetoid_data
from torch_geometric.utils import coalesce

from vecformer_cli.datasets.base import Subset
from vecformer_cli.datasets.benchmarks.feature_shift import FeatureShift, spurious_features
from vecformer_cli.datasets.benchmarks.sources import NPZ_BENCHMARKS
from vecformer_cli.datasets.encoding import EncodingOptions, FeatureEncoding
from vecformer_cli.datasets.splits import choose_split, random_split


def assert_same_graph(ours, theirs):
    assert torch.equal(ours.x.to_dense(), theirs.x)
    assert torch.equal(ours.edge_index, coalesce(theirs.edge_index))
    assert torch.equal(ours.y, theirs.y)


def test_the_bundled_citeseer():
    assert counts(load("citeseer")) == (3327, 4552, 3703, 6)


def test_the_bundled_citeseer_is_the_published_one(data_dir):
    assert load("citeseer").fingerprint() == load("citeseer", data_dir).fingerprint()


@pytest.mark.parametrize("folder", ["Cora", "CiteSeer", "PubMed"])
def test_planetoid_graphs_equal_pygs(data_dir, folder):
    assert_same_graph(
        load(folder.lower(), data_dir).graph, read_planetoid_data(f"{data_dir}/{folder}/raw", folder)
    )


@pytest.mark.parametrize("name", ["photo", "cs"])
def test_npz_benchmarks_equal_pygs(data_dir, name):
    assert_same_graph(load(name, data_dir).graph, read_npz(data_dir / NPZ_BENCHMARKS[name].path))


@pytest.mark.parametrize(
    ("name", "table_6"),
    [
        ("computers", (13_752, 245_861, 767, 10)),
        ("physics", (34_493, 247_962, 8415, 5)),
        ("chameleon", (890, 8854, 2325, 5)),
        ("squirrel", (2223, 46_998, 2089, 5)),
    ],
)
def test_counts_equal_the_papers(data_dir, name, table_6):
    assert counts(load(name, data_dir)) == table_6


def test_published_splits(data_dir):
    assert len(choose_split(load("photo", data_dir), str(data_dir / "splits/photo.npz"))["train"]) == 4590
    masks = np.load(data_dir / NPZ_BENCHMARKS["chameleon"].path)["val_masks"]
    assert choose_split(load("chameleon", data_dir, seed=13), "published")["valid"].tolist() == [
        *masks[3].nonzero()[0]
    ]


def test_twitch_holds_out_three_languages(cli, data_dir):
    dataset = load("twitch", data_dir)
    assert counts(dataset) == (9498 + 1912 + 4385, 153_138 + 31_299 + 37_304, 3170, 2)
    assert dataset.graph.y[[5079, 4281]].tolist() == [1, 1]  # the first two rows of DE's file
    assert dataset.graph.y[9498 + 1706] == 0
    result = cli.json("finetune", "--dataset", "twitch", "--data-dir", data_dir, *SMALL)
    sizes = {
        name: sum(each["support"] for each in classes.values())
        for name, classes in result["per_class"].items()
    }
    assert (sizes["ood-es"], sizes["ood-fr"], sizes["ood-en"]) == (4648, 6549, 7126)
    assert "valid_roc_auc" in history(result["run"])[-1]
    assert cli.json("evaluate", result["run"]) == result  # it remembers the data folder


def test_the_shifted_copies_differ_only_in_ten_columns():
    dataset, plain = load("citeseer-ood"), load("citeseer").graph
    words = torch.nn.functional.normalize(plain.x.to_dense(), p=1)
    for graph in (dataset.graph, dataset.held_out["ood"].graph):
        assert_close(graph.x.to_dense()[:, :-10], words.repeat(3, 1))
        assert torch.equal(graph.y, plain.y.repeat(3))
        assert torch.equal(
            graph.edge_index, torch.cat([plain.edge_index + 3327 * copy for copy in range(3)], 1)
        )
    assert [len(rows) for rows in dataset.splits["random"].values()] == [4990, 2495, 2496]


def test_environments_differ_by_an_offset_and_noise_and_share_the_labels_trace():
    graph = load("citeseer").graph
    columns = spurious_features(graph.edge_index.numpy(), graph.y.numpy(), seed=0)
    difference = columns[4] - columns[0]
    assert difference.std(0) == pytest.approx(np.full(10, 0.1 * 2**0.5), rel=0.05)
    assert np.abs(difference.mean(0)).max() > 0.2
    class_means = np.stack([columns[0, graph.y.numpy() == label].mean(0) for label in range(6)])
    assert class_means.std(0).max() > 0.05
    assert not np.allclose(columns, spurious_features(graph.edge_index.numpy(), graph.y.numpy(), seed=1))


def test_unseen_rows_are_those_without_a_training_twin_in_the_split_used():
    split = {
        "train": torch.tensor([0, 3327 + 1, 2 * 3327 + 2]),
        "valid": torch.tensor([3]),
        "test": torch.tensor([4]),
    }
    unseen = load("citeseer-ood").subsets(split)["ood-unseen"].rows
    assert unseen.tolist() == [row for row in range(3 * 3327) if row % 3327 > 2]


def test_training_never_sees_the_held_out_graph(cli, monkeypatch):
    true = cli.json("finetune", "--dataset", "citeseer-ood", *SMALL)
    dataset = load("citeseer-ood")
    graph, rows = dataset.held_out["ood"]
    graph.x, graph.edge_index, graph.y = graph.x * 50, graph.edge_index[:, :9], graph.y.flip(0)
    monkeypatch.setattr(
        FeatureShift, "load", lambda *_: replace(dataset, held_out={"ood": Subset(graph, rows)})
    )
    changed = cli.json("finetune", "--dataset", "citeseer-ood", *SMALL)
    assert history(changed["run"]) == history(true["run"])
    assert changed["metrics"]["ood"] != true["metrics"]["ood"]


@given(st.lists(st.integers(-1, 3), min_size=1, max_size=60), st.integers(0, 2**32 - 1))
def test_a_random_split_partitions_the_labelled_rows_60_20_20(labels, seed):
    split = random_split(torch.tensor(labels), seed)
    labelled = [row for row, label in enumerate(labels) if label >= 0]
    assert sorted(torch.cat(list(split.values())).tolist()) == labelled
    assert [len(rows) for rows in split.values()] == pytest.approx(
        np.array([0.6, 0.2, 0.2]) * len(labelled), abs=1
    )


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("scale", "divisors"), [("max", [4, 1, 2]), ("rms", [12.5**0.5, 1, 2**0.5]), ("none", [1, 1, 1])]
)
def test_columns_are_scaled_and_zeros_stay_zero(sparse, scale, divisors):
    x, dataset = torch.tensor([[3.0, 0, 2], [-4, 0, 0]]), load("citeseer")
    dataset.graph.x = x.to_sparse_csr() if sparse else x
    encoded = FeatureEncoding.fit(dataset, {}, EncodingOptions(scale=scale)).apply(dataset.graph, dataset).x
    assert encoded.is_sparse_csr == sparse
    assert_close(encoded.to_dense(), x / torch.tensor(divisors))


ROWS = {"train": np.arange(90), "valid": np.arange(90, 120), "test": np.arange(120, 150)}
MASKS = {part: np.isin(np.arange(150), rows) for part, rows in ROWS.items()}


@pytest.mark.parametrize(
    "arrays",
    [
        ROWS,
        MASKS,
        {part: mask.astype(int) for part, mask in MASKS.items()},
        {part: rows[::-1, None].astype(float) for part, rows in ROWS.items()},
        {"Train": ROWS["train"], "val": ROWS["valid"], "TEST": ROWS["test"]},
    ],
)
def test_a_split_file_in_any_usual_form(graph, tmp_path, arrays):
    np.savez(tmp_path / "split.npz", **arrays)
    split = choose_split(load(graph), str(tmp_path / "split.npz"))
    assert {part: rows.tolist() for part, rows in split.items()} == {
        part: rows.tolist() for part, rows in ROWS.items()
    }


@pytest.mark.parametrize(
    ("test", "says"),
    [
        ([5, 149], "'train' and 'test' share 1 nodes, such as 5"),
        ([150], "numbered 0 to 149"),
        ([-1], "names node -1"),
        ([130, 130], "more than once"),
        ([130.5], "whole numbers"),
        ([], "no labelled row in 'test'"),
        ([True, False], "2 entries for 150 nodes"),
        ([[130, 131], [132, 133]], "one list"),
        (np.array([{}]), "allow_pickle"),
        (None, "it lacks 'test'"),
    ],
)
def test_a_bad_split_file_names_its_fault(cli, graph, test, says):
    np.savez(
        "split.npz", **{part: rows for part, rows in (ROWS | {"test": test}).items() if rows is not None}
    )
    assert says in cli.error("finetune", "--dataset", graph, "--split", "split.npz")


CLEAN = generated_arrays()


@pytest.mark.parametrize(
    "change",
    [
        {"edges": CLEAN["edges"].T},
        {"edges": np.vstack([CLEAN["edges"], CLEAN["edges"][:, ::-1], [[4, 4]]]).astype(float)},
        {"node_labels": CLEAN["node_labels"][:, None] + 1.0},
        {"node_labels": np.array([" a", "b ", "c"])[CLEAN["node_labels"]]},
        {"node_features": np.asfortranarray(CLEAN["node_features"], float)},
    ],
)
def test_a_graph_file_in_any_usual_form(graph, tmp_path, change):
    np.savez(tmp_path / "other.npz", **CLEAN | change)
    assert load(tmp_path / "other.npz").fingerprint() == load(graph).fingerprint()


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"edges": [[0, 150], [1, 2], [2, 3]]}, "names node 150"),
        ({"edges": np.zeros((5, 3), int)}, "E × 2"),
        ({"node_labels": np.arange(149) % 2}, "149 labels for 150 rows"),
        ({"node_labels": np.ones(150, int)}, "has 1 class"),
        ({"node_features": np.where(np.eye(150, 4, 2), np.nan, 1)}, "feature 2 of node 0 is nan"),
        ({"node_features": np.full((150, 4), 1e300)}, "32-bit"),
        ({"node_features": np.zeros((150, 0))}, "nodes × columns"),
    ],
)
def test_a_bad_graph_file_names_its_fault(cli, change, says):
    np.savez("bad.npz", **CLEAN | change)
    assert says in cli.error("finetune", "--dataset", "bad.npz")


@pytest.mark.parametrize("change", [{"edges": []}, {"node_features": np.zeros((150, 3))}])
def test_a_graph_without_edges_or_features_trains(cli, change):
    np.savez("bare.npz", **CLEAN | change)
    assert cli.json("finetune", "--dataset", "bare.npz", *SMALL)["epochs"] == 5


def test_a_planetoid_pickle_cannot_run_code(cli):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("data/Cora/raw").mkdir(parents=True)
    Path("data/Cora/raw/ind.cora.allx").write_bytes(pickle.dumps(MakesAFolder()))
    assert "asks to run" in cli.error("finetune", "--dataset", "cora", "--data-dir", "data")
    assert not Path("ran").exists()


def test_the_data_folder_is_only_read(cli, data_dir, monkeypatch):
    shutil.copytree(data_dir / "Cora", "data/Cora")
    before = sorted(Path("data").rglob("*"))
    monkeypatch.setenv("VECFORMER_DATA", "data")
    assert "ood-unseen" in cli.json("finetune", "--dataset", "cora-ood", *SMALL)["metrics"]
    assert sorted(Path("data").rglob("*")) == before
