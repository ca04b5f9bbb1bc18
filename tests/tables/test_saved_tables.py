"""Tables as other programs save them give the graph that the plain ones give."""

import bz2
import gzip
import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from vecformer_cli import experiments
from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.base import Purpose
from vecformer_cli.datasets.in_memory import as_settings
from vecformer_cli.datasets.tabular.columns import Category, Quantity, fit_column
from vecformer_cli.datasets.tabular.feature_files import read_features
from vecformer_cli.datasets.tabular.graph_tables import read_graph_tables
from vecformer_cli.datasets.tabular.links import id_keys
from vecformer_cli.datasets.tabular.options import TableOptions
from vecformer_cli.tables import read_table

RANDOM = np.random.default_rng(0)
NODES = pd.DataFrame(
    {
        "id": range(40),
        "score": RANDOM.normal(size=40).round(2),
        "calls": 811 + 23 * RANDOM.permutation(40) ** 2 // 7,
        "town": ["Zürich", "Besançon"] * 20,
        "kind": [*"ab"] * 20,
    }
)
EDGES = pd.DataFrame({"payer": [*range(40), *range(40)], "payee": np.r_[1:41, 7:47] % 40})
VECTORS = RANDOM.normal(size=(40, 12)).round(3)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(frame, name="table.csv", **csv):
    frame.to_csv(name, **{"index": False} | csv)
    return name


def options_of(nodes=NODES, edges=EDGES, **more):
    return TableOptions(
        **as_settings({"nodes": nodes, "edges": edges, "label": (nodes is not None and "kind") or ""} | more)[
            1
        ]
    )


def graph(nodes=NODES, edges=EDGES, **more):
    return read_graph_tables(options_of(nodes, edges, **more), Purpose())


def later(first, nodes=NODES, edges=EDGES, **more):
    """As a run reads it that was trained on the graph `first`."""
    return graph(
        nodes, edges, **TableOptions().model_dump(exclude={"nodes", "edges", "label"}) | first.settled | more
    )


def pairs(tables):
    ids = id_keys(tables.ids).to_pylist()
    return {(ids[source], ids[target]) for source, target in zip(*tables.adjacency.nonzero(), strict=True)}


def cells(table):
    return {name: table.text(place).to_pylist() for place, name in enumerate(table.names)}


def fitted(table, name):
    found = fit_column(table, table.place(name), is_category=False, dates=None)
    return found if isinstance(found, str) else found[0]


def grouped(numbers, mark):
    return [f"{number:,}".replace(",", mark) for number in numbers]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(("decimal", "mark"), [".,", ",."])
def test_the_other_columns_settle_thousands(separator, decimal, mark):
    table = read_table(
        saved(NODES.assign(calls=grouped(NODES["calls"], mark)), sep=separator, decimal=decimal)
    )
    assert_array_equal(table.numbers(2), NODES["calls"])
    assert fitted(table, "calls") == fitted(read_table(NODES), "calls")


@pytest.mark.parametrize(("mark", "setting"), [(",", "point"), (".", "comma")])
def test_thousands_that_nothing_settles_are_refused_until_a_setting_or_training_does(mark, setting):
    alone = saved(NODES[["id", "kind"]].assign(calls=grouped(NODES["calls"], mark)), sep="\t")
    with pytest.raises(VecformerError, match=f"'calls' may have .*decimal='{setting}'"):
        graph(alone).nodes.numbers(2)
    first = graph(saved(NODES, "first.csv", decimal=".,"[mark == "."]))
    for tables in (graph(alone, decimal=setting), later(first, alone)):
        assert_array_equal(tables.nodes.numbers(2), NODES["calls"])


def test_a_later_table_that_shows_its_own_marks_is_read_by_them():
    first = graph(saved(NODES, decimal=","), decimal="comma")
    english = saved(NODES.assign(calls=grouped(NODES["calls"], ",")))
    assert_array_equal(later(first, english, decimal="comma").nodes.numbers(2), NODES["calls"])


def test_thousands_in_weights_frames_workbooks_and_some_rows():
    weights = np.arange(80) * 37 + 500
    edges = saved(EDGES.assign(sum=grouped(weights, "."), fee=0.5), sep="\t", decimal=",")
    assert graph(edges=edges, weight="sum", directed=True).adjacency.sum() == weights.sum()
    assert_array_equal(
        read_table(NODES.assign(calls=grouped(NODES["calls"], ","))).numbers(2), NODES["calls"]
    )
    pd.DataFrame({"true": [1.567, 2.125], "typed": ["12,5", "3,25"]}).to_excel("t.xlsx", index=False)
    assert read_table("t.xlsx").numbers(0).tolist() == [1.567, 2.125]
    Path("t.tsv").write_text("a\tb\n1,250\t0.5\n3,5\t0.25\n")
    some = read_table("t.tsv").take(np.array([0]))
    assert (some.numbers(0).tolist(), list(some.row_numbers)) == ([1.25], [2])


def test_columns_of_older_runs_encode_as_they_did():
    Path("t.tsv").write_text("calls\tfee\tfirm\n1.567\t0,5\tacme inc.\n")
    table = read_table("t.tsv")
    assert Quantity(name="calls", kind="number", thousands=None).read(table, 0).tolist() == [1.567]
    firm = Category(name="firm", categories=["acme inc."], rare=[])
    assert firm.encode(firm.read(table, 2)).toarray() == 1


@settings(derandomize=True, max_examples=40)
@given(st.lists(st.integers(0, 10**15), min_size=1), st.sampled_from(["{}.0", "{},00", "{:.18e}"]))
def test_a_whole_number_has_one_key_however_it_is_spelt(numbers, form):
    for ids in (pa.array([form.format(number) for number in numbers]), pa.array(numbers, pa.float64())):
        assert id_keys(ids).to_pylist() == list(map(str, numbers))


def test_codes_are_no_numbers():
    codes = ["007", "7", "1e5", "12e4", "100000", "2.10", "2.1"]
    assert id_keys(pa.array(codes)).to_pylist() == codes


@pytest.mark.parametrize("spell", [float, "{}.0".format, "{:g}".format, "{:.18e}".format])
@pytest.mark.parametrize("has_nodes", [True, False])
def test_one_id_in_two_spellings_is_one_node(spell, has_nodes):
    nodes, edges = NODES.assign(id=NODES["id"] + 999_961) if has_nodes else None, EDGES + 999_961
    respelt = edges.assign(payee=edges["payee"].map(spell))
    for source in (respelt, saved(respelt, header=False)):
        found = graph(nodes, source)
        assert len(found.ids) == 40 and pairs(found) == pairs(graph(nodes, edges))


@pytest.mark.parametrize(
    ("nodes", "edges", "says"),
    [
        (None, (EDGES * 10**6 + 123456789012).map("{:.5E}".format), "has lost digits"),
        (None, (EDGES + 2**60).astype(float), "has lost digits"),
        (NODES.assign(id=NODES["id"] + 10**11), (EDGES + 10**11).map("{:.0E}".format), "has lost digits"),
        (NODES.assign(id=[*map(str, range(39)), "5.0"]), EDGES, "'5.0' is also in row 6, as '5'"),
        (NODES[["kind"]].assign(id=NODES["id"].map("{:03}".format)), EDGES, "which has '000'"),
    ],
)
def test_ids_that_cannot_be_matched_are_refused(nodes, edges, says):
    with pytest.raises(VecformerError, match=says):
        graph(nodes, edges)


@pytest.mark.parametrize(
    "spell",
    [
        lambda row: json.dumps(row.tolist()),
        str,
        repr,
        lambda row: str(list(row)),
        lambda row: "{" + ",".join(map(str, row)) + "}",
        lambda row: ";".join(map(str, row)),
        list,
        np.asarray,
    ],
)
def test_a_vector_in_one_cell_is_its_numbers(spell):
    frame = NODES.assign(vector=[None, *map(spell, VECTORS[1:])])
    frame.to_parquet("t.parquet")
    expected = (VECTORS[1:] - VECTORS[1:].mean(0)) / VECTORS[1:].std(0)
    for table in map(read_table, (frame, "t.parquet", saved(frame))):
        vector = fitted(table, "vector")
        encoded = vector.encode(vector.read(table, 5))
        assert_allclose(encoded[1:, :12], expected, atol=1e-5)
        assert encoded[0].tolist() == [0] * 12 + [1]


@pytest.mark.parametrize(("cell", "says"), [("[0.5, 1]", "of 12 numbers"), ("[0.5 ... 1. ]", "cut short")])
def test_a_vector_unlike_the_others_is_refused(cell, says):
    table = read_table(NODES.assign(vector=[*map(str, VECTORS[1:].tolist()), cell]))
    with pytest.raises(VecformerError, match=f"row 40: .* in 'vector' .*{says}"):
        fitted(table, "vector")


def test_serial_dates_and_closing_periods():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(NODES["id"] * 30, "D")
    plain = read_table(NODES.assign(start_date=days.dt.strftime("%Y-%m-%d")))
    typed = read_table(
        NODES.assign(start_date=43831 + NODES["id"] * 30, town=["Zürich.", *NODES["town"][1:]])
    )
    assert fitted(typed, "start_date") == fitted(plain, "start_date")
    assert fitted(typed, "town") == fitted(plain, "town")


def test_the_headers_of_neo4j_and_gephi():
    nodes = NODES.rename(columns={"id": "user:ID(User)", "kind": "kind:string"}).iloc[:, ::-1]
    neo4j = pd.DataFrame({":END_ID(User)": EDGES["payee"], "since:int": 3, ":START_ID(User)": EDGES["payer"]})
    gephi = pd.DataFrame({"Id": EDGES.index, "Target": EDGES["payee"], "Source": EDGES["payer"], "Since": 3})
    for edges in (neo4j, gephi):
        found = graph(saved(nodes, "nodes.csv"), saved(edges), directed=True, weight="since")
        assert pairs(found) == pairs(graph(directed=True)) and found.nodes.find("kind") == 0
    with pytest.raises(VecformerError, match="ids of User are also those of Shop"):
        graph(None, neo4j.rename(columns={":END_ID(User)": ":END_ID(Shop)"}))


NAMES = [f"n{number}" for number in range(40)]
MATRIX = sp.coo_array((np.ones(80, int), EDGES.T.to_numpy())).toarray()


@pytest.mark.parametrize(
    "save",
    [
        lambda named: named,
        lambda named: named[::-1],
        lambda named: MATRIX,
        lambda named: saved(named),
        lambda named: saved(named[::-1], index=True),
        lambda named: saved(named, index=True, index_label="from/to", sep=";"),
        lambda named: saved(named > 0, header=False, index=True),
        lambda named: saved(pd.DataFrame(MATRIX), index=True),
        lambda named: np.savetxt("a.txt", MATRIX) or "a.txt",
        lambda named: np.save("a.npy", MATRIX) or "a.npy",
        lambda named: sp.save_npz("a.npz", sp.csr_array(MATRIX)) or "a.npz",
        lambda named: ("n" + EDGES.astype(str)).to_numpy().T,
    ],
)
def test_an_adjacency_matrix_is_the_graph_that_it_shows(save):
    found = graph(NODES.assign(id=NAMES), save(pd.DataFrame(MATRIX, NAMES, NAMES)), directed=True)
    assert_array_equal(found.adjacency.toarray(), MATRIX)


def test_a_matrix_of_weights_and_matrices_in_doubt():
    dense = RANDOM.random((40, 40)) * (1 - np.eye(40))
    assert_allclose(graph(None, dense, weight="w", directed=True).adjacency.toarray(), dense)
    for nodes, edges, says in (
        (NODES, dense, "add weight='weight'"),
        (NODES, MATRIX[:, :30], "Make it square"),
        (NODES[::-1], MATRIX, "feature_rows='id'"),
    ):
        with pytest.raises(VecformerError, match=says):
            graph(nodes, edges)


def test_later_edges_are_found_by_name_or_where_no_others_fit():
    first = graph(edges=EDGES.assign(broker=EDGES.index % 13))
    for edges in (
        EDGES.assign(broker=3)[["broker", "payee", "payer"]],
        EDGES.set_axis(["u", "v"], axis=1).assign(broker=3, time=10**9).iloc[:, ::-1],
        EDGES.set_axis(["to", "from"], axis=1).assign(payer=3).iloc[:, ::-1],
        saved(EDGES.assign(broker=3), header=False),
    ):
        assert pairs(later(first, edges=edges)) == pairs(first)
    with pytest.raises(VecformerError, match=r"from 'payer' to 'payee'.*`source` and `target`"):
        later(first, edges=EDGES.assign(c=3).set_axis([*"abc"], axis=1))
    first, usual = graph(directed=True), EDGES.set_axis(["src", "dst"], axis=1).iloc[:, ::-1]
    assert pairs(later(first, edges=usual, directed=True)) == pairs(first)


def test_a_table_of_labels_alone_labels_the_graph_of_the_edges():
    cases = NODES[["id", "kind"]][:12].assign(year=2024)
    found = graph(cases)
    assert pairs(found) == pairs(graph()) and found.ids[:12].to_pylist() == list(range(12))
    assert found.nodes.columns[1].null_count == 28 and fitted(found.nodes, "year") == "it is constant"
    assert graph(cases[::-1], features=VECTORS).ids.to_pylist() == list(range(40))
    with pytest.raises(VecformerError, match="'NULL' is not an id"):
        graph(cases, EDGES.astype(str).replace("30", "NULL"))
    assert graph(NODES[:12], unknown_nodes="add").nodes.columns[1].null_count == 28


@pytest.mark.parametrize(
    ("nodes", "edges", "more", "says"),
    [
        (NODES[:12], EDGES, {"id": "id"}, "unknown_nodes='add', .* ignore='score,calls,town"),
        (NODES[:12], EDGES, {"id": "calls"}, "id='id'"),
        (NODES[["calls", "kind"]], EDGES, {}, "0 of the 40 ids in 'calls'"),
        (NODES[20:32][["id", "kind"]].assign(row=range(12)), EDGES, {"id": "row"}, "id='id'"),
        (NODES[["id", "kind"]], EDGES.reset_index(names="payment"), {}, "`source` and `target`"),
    ],
)
def test_other_unknown_ends_are_refused_and_dropping_most_edges_is_never_advised(nodes, edges, more, says):
    with pytest.raises(VecformerError, match=says) as caught:
        graph(nodes, edges, **more)
    assert "drop" not in str(caught.value)


def test_a_run_keeps_what_training_settled(cli):
    nodes = NODES[:24].assign(vector=list(map(str, VECTORS[:24])))
    data = "--nodes", saved(nodes, "nodes.csv", encoding="cp1252"), "--edges", saved(EDGES.assign(broker=3))
    assert "--encoding" in cli.error("finetune", *data, "--label", "kind")
    how = "--encoding", "cp1252", "--set", "unknown_nodes=add", "--model", "gcn", "--epochs", 2
    cli.json("finetune", *data, "--label", "kind", *how, "--out", "run")
    own = experiments.predict("run")
    again = experiments.predict(
        "run", nodes=nodes, edges=EDGES.assign(broker=3)[["broker", "payer", "payee"]]
    )
    assert len(own) == 40
    assert_allclose(again["confidence"], own["confidence"])


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("T.CSV.GZ", gzip.compress),
        ("t.csv.bz2", bz2.compress),
        ("t.CSV.XZ", lzma.compress),
        ("t.csv.zst", lambda text: pa.compress(text, "zstd", asbytes=True)),
    ],
)
def test_compressed_text_in_any_encoding(name, pack):
    for encoding in (None, "cp1252", "utf-16"):
        Path(name).write_bytes(pack(NODES.to_csv(index=False).encode(encoding or "utf-8")))
        assert cells(read_table(name, encoding=encoding)) == cells(read_table(saved(NODES)))
    with pytest.raises(VecformerError, match=r"`encoding`.*cp1252.*utf-16"):
        read_table(name)


def test_archives_and_folders_of_parts():
    for folder in ("headed", "bare", "parquet"):
        Path(folder).mkdir()
        Path(folder, "_SUCCESS").touch()
    Path("headed/.part-0.csv.crc").write_bytes(b"\xff")
    Path("bare/part-7.csv").touch()
    for part, rows in ((2, NODES[:15]), (10, NODES[15:])):
        saved(rows, f"headed/part-{part}.csv.gz")
        saved(rows, f"bare/part-{part}.csv", header=part == 2)
        rows.to_parquet(f"parquet/part-{part:05}.snappy.parquet", index=False)
    NODES.to_parquet("t.parquet.gzip", compression="gzip")
    packed = (
        shutil.make_archive("parts", "zip", "parquet"),
        shutil.make_archive("parts", "gztar", ".", "bare"),
    )
    for name in ("headed", "bare", "parquet", "t.parquet.gzip", saved(NODES, "t.ZIP"), *packed):
        pd.testing.assert_frame_equal(
            pd.DataFrame(cells(read_table(name))).astype(NODES.dtypes), NODES, obj=name
        )
    saved(EDGES, "headed/edges.csv")
    with pytest.raises(VecformerError, match="not parts of one table"):
        read_table("headed")


def test_feature_files():
    ids = graph().ids
    Path("x.JSON").write_text(json.dumps({f"{row}.0": VECTORS[row].tolist() for row in range(39, -1, -1)}))
    assert_allclose(read_features(ids, options_of(features="x.JSON")).values, VECTORS, rtol=1e-6)
    np.save("objects.npy", VECTORS.astype(object))
    for name in (saved(pd.DataFrame(VECTORS)), "objects.npy"):
        with pytest.raises(VecformerError, match=r"`features` takes \.npy") as caught:
            read_features(ids, options_of(features=name))
        assert "pickle" not in str(caught.value)


@pytest.mark.parametrize(
    ("more", "says"),
    [
        ({"nodes": None, "id": "id"}, "`id` is about the table of nodes"),
        ({"nodes": None, "ignore": "town"}, "`ignore` is about the table of nodes"),
        ({"categorical": "kind"}, "'kind' is the column of `label`"),
        ({"categorical": "colour"}, "no column 'colour'"),
        ({"encoding": "cp1252", "edges": EDGES}, "`encoding` is about tables that are text"),
        ({"feature_rows": "id"}, "`feature_rows` is about the rows of a matrix"),
        ({"source": "payer", "target": "payee", "weight": "payee"}, "beside its weights"),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(more, says):
    with pytest.raises(VecformerError, match=says):
        graph(**{"edges": saved(EDGES)} | more)
