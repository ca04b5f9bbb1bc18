"""The rank-sum tests, and screens as they really come."""

import hashlib
import logging
from functools import partial
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import vecformer_vcc as vcc
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy.stats import false_discovery_control
from screens import CONTROL, assert_equals_scipy, generated_screen, log_normalised
from vecformer_vcc import by_gene
from vecformer_vcc.screen import BUNDLED

from vecformer_cli.core import VecformerError

NUMBERS = ["p_value", "fdr", "log2_fold_change"]
as_in_scipy = partial(vcc.labels, p_values="normal")


@pytest.fixture
def screen():
    return generated_screen(targets=4, genes=12)


@pytest.fixture
def notes(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("vecformer_cli"), "propagate", True)
    caplog.set_level(logging.INFO, "vecformer_cli")
    return caplog


def relabelled(screen, column="target_gene", **labels):
    screen = screen.copy()
    old = screen.obs.pop("target_gene").astype(object).replace(CONTROL, "controls")
    screen.obs[column] = old.map(lambda name: ({"controls": CONTROL} | labels).get(name, name))
    return screen


def assert_same_numbers(first, second):
    np.testing.assert_allclose(first[NUMBERS], second[NUMBERS], rtol=1e-12, atol=1e-12)


def test_real_screens_equal_scipy(real_screens):
    for path in real_screens:
        screen = anndata.read_h5ad(path)
        is_counts = (screen.X.data % 1 == 0).all()
        assert_equals_scipy(as_in_scipy(path), log_normalised(screen) if is_counts else screen)


def test_bundled_screen_equals_scipy_and_pdex():
    from pdex import pdex

    screen, table = anndata.read_h5ad(BUNDLED), as_in_scipy()
    assert (screen.shape, (table["fdr"] < 0.05).sum()) == ((14_945, 103), 303)
    assert_equals_scipy(table, screen)
    screen.X = screen.X.astype(np.float64)
    theirs = pdex(screen, "target_gene", is_log1p=True, as_pandas=True, threads=1)
    theirs = table[["target", "feature"]].astype(str).merge(theirs)
    np.testing.assert_allclose(table[NUMBERS], theirs[NUMBERS], rtol=1e-6, atol=1e-9)


@given(
    seed=st.integers(0, 10**6),
    sizes=st.lists(st.integers(1, 40), min_size=2, max_size=5),
    levels=st.integers(1, 6),
    density=st.sampled_from([0.03, 0.5, 1]),
    step=st.sampled_from([0.25, 1e-12]),  # the second vanishes in float32
    form=st.sampled_from([np.asarray, sp.csr_matrix, sp.csc_array]),
)
def test_heavy_ties_equal_scipy(seed, sizes, levels, density, step, form):
    random = np.random.default_rng(seed)
    label = random.permutation(np.repeat([CONTROL, *"ABCD"][: len(sizes)], sizes))
    x = (1 + step * random.integers(levels, size=(len(label), 6))) * (
        random.random((len(label), 6)) < density
    )
    x[:, 0], x[:, 1] = 0, 2.5
    screen = anndata.AnnData(form(x), pd.DataFrame({"target_gene": label}, np.arange(len(x)).astype(str)))
    assert_equals_scipy(as_in_scipy(screen, values="log", min_cells=1), screen)


def with_stored_zeros(x):
    full = sp.csr_matrix(x.toarray() + 1)
    full.data = np.where(full.data == 1, -0.0, full.data - 1).astype(np.float32)
    return full


def in_unsorted_halves(x):
    rows = [
        np.tile(np.arange(start, stop)[::-1], 2) for start, stop in zip(x.indptr, x.indptr[1:], strict=False)
    ]
    entries = np.concatenate(rows)
    return sp.csr_matrix((x.data[entries] / 2, x.indices[entries], x.indptr * 2), x.shape)


@pytest.mark.parametrize("place", ["memory", "file", "backed"])
@pytest.mark.parametrize(
    "form",
    [
        sp.csr_matrix,
        sp.csc_matrix,
        sp.csr_matrix.toarray,
        lambda x: np.asfortranarray(x.toarray().astype(np.uint16)),
        lambda x: x.astype(np.float64),
        with_stored_zeros,
        in_unsorted_halves,
    ],
)
def test_every_storage_in_many_blocks_on_disk(screen, form, place, tmp_path, monkeypatch):
    monkeypatch.setattr(by_gene, "SMALLEST_BLOCK", 1)
    monkeypatch.setattr(by_gene, "LARGEST_BLOCK", 900)
    monkeypatch.setattr(by_gene, "MEMORY_BYTES", 20_000)
    expected = log_normalised(screen)
    screen.X = form(screen.X)
    screen.write_h5ad(path := tmp_path / "screen.h5ad", compression="gzip")
    source = {"memory": screen, "file": path, "backed": anndata.read_h5ad(path, backed="r")}[place]
    assert_equals_scipy(as_in_scipy(source, threads=3), expected)


def test_offsets_past_32_bits(screen, tmp_path):
    """The first cell, which has no label, claims 2³¹ entries that the file never stores."""
    screen.obs.loc["0", "target_gene"] = ""
    screen.write_h5ad(path := tmp_path / "screen.h5ad")
    x = screen.X[1:]
    with h5py.File(path, "a") as file:
        for name in ("data", "indices", "indptr"):
            del file["X"][name]
        file["X/indptr"] = np.r_[0, x.indptr.astype(np.int64) + 2**31]
        for name, part in (("data", x.data), ("indices", x.indices)):
            file["X"].create_dataset(name, 2**31 + x.nnz, part.dtype, chunks=4096)[2**31 :] = part
    assert_frame_equal(vcc.labels(path), vcc.labels(screen[1:]))
    with h5py.File(path, "a") as file:
        file["X/indptr"][:] = file["X/indptr"][:].astype(np.int32)
    with pytest.raises(VecformerError, match="32-bit offsets"):
        vcc.labels(path)


def test_the_input_is_never_changed(cli, screen):
    screen.X = in_unsorted_halves(screen.X)
    before = screen.copy()
    vcc.build_graph(screen, k=3)
    assert_frame_equal(screen.obs, before.obs)
    assert np.array_equal(screen.X.data, before.X.data) and not screen.uns and screen.var.empty
    screen.write_h5ad("screen.h5ad")
    digest = hashlib.sha256(Path("screen.h5ad").read_bytes()).digest()
    cli.json("vcc", "build-graph", "--input", "screen.h5ad")
    assert "also an input" in cli.error(
        "vcc", "build-graph", "--input", "screen.h5ad", "--out", "screen.h5ad", "--force"
    )
    assert hashlib.sha256(Path("screen.h5ad").read_bytes()).digest() == digest


@pytest.mark.parametrize("out", ["tests.csv", "tests.tsv.gz", "tests.parquet"])
def test_labels_command(cli, screen, out):
    screen.write_h5ad("screen.h5ad")
    arguments = ("vcc", "labels", "--input", "screen.h5ad", "--p-values", "normal", "--out", out)
    assert "raw counts" in cli(*arguments).stderr
    read = {"csv": pd.read_csv, "gz": pd.read_table, "parquet": pd.read_parquet}[out.split(".")[-1]]
    assert list(read(out)) == ["target", "feature", *NUMBERS]
    assert_equals_scipy(read(out), log_normalised(screen))
    assert "--force" in cli.error(*arguments)
    cli.json(*arguments, "--force", "--correction", "global")
    np.testing.assert_allclose(read(out)["fdr"], false_discovery_control(read(out)["p_value"]), rtol=1e-9)


def test_the_three_layouts_agree(screen):
    expected = vcc.labels(relabelled(screen, G3="G3+G7"))
    scperturb = vcc.labels(relabelled(screen, "perturbation", controls="control", G3="G3_G7"))
    gears = relabelled(screen, "condition", controls="ctrl", G0="G0+ctrl", G1="ctrl+G1", G3="G3+G7")
    few = (
        gears.obs.index[gears.obs["condition"] == "G3+G7"][:5],
        gears.obs.index[gears.obs["condition"] == "G2"][:5],
    )
    gears.obs.loc[few[0], "condition"], gears.obs.loc[few[1], "condition"] = "G7+G3", " g2+ctrl"
    gears.var = pd.DataFrame({"gene_name": gears.var_names}, [f"ENSG{number:011}" for number in range(12)])
    assert_frame_equal(vcc.labels(gears), expected)
    assert_same_numbers(scperturb, expected)
    assert vcc.build_graph(relabelled(screen, G3="G3_X9")).obs["target_measured"].all()


def test_repeated_symbols_and_ensembl_targets(screen):
    other = relabelled(screen, G1="ensg00000000001", G2="UNMEASURED")
    symbols = [*screen.var_names[:10], "G0", None]
    other.var = pd.DataFrame({"gene_symbols": symbols}, [f"ENSG{number:011}.4" for number in range(12)])
    genes = vcc.build_graph(other, k=3)
    assert genes.var_names[-2:].tolist() == ["G0-1", "ENSG00000000011.4"]
    assert genes.obs["target_measured"].to_dict() == {
        "G0": True,
        "G3": True,
        "UNMEASURED": False,
        "ensg00000000001": True,
    }


def test_blank_labels_and_tiny_groups_are_as_if_absent(screen, notes):
    messy = screen.copy()
    messy.obs.iloc[:7, 0] = [None, "", " ", "nan", "NA", "G9", "G9"]
    assert_frame_equal(vcc.labels(messy), vcc.labels(screen[7:]))
    assert "5 cells that have no label" in notes.text and "fewer than 3 cells (`min_cells`): G9" in notes.text
    assert "G9" in set(vcc.labels(messy, min_cells=2)["target"])


def test_empty_cells_are_zeros(screen):
    screen.X = screen.X.toarray() * (np.arange(screen.n_obs) % 9 > 0)[:, None].astype(np.float32)
    with pytest.warns(UserWarning, match="zero counts"):
        assert_equals_scipy(as_in_scipy(screen), log_normalised(screen))


def test_counts_or_logs(screen, notes):
    logs = log_normalised(screen)
    assert_frame_equal(vcc.labels(logs), vcc.labels(screen))
    assert "log-normalised" in notes.text and "raw counts" in notes.text
    assert_equals_scipy(as_in_scipy(screen, values="log"), screen)
    base_2 = logs.copy()
    base_2.X, base_2.uns["log1p"] = logs.X.astype(np.float64) / np.log(2), {"base": 2}
    assert_same_numbers(vcc.labels(base_2), vcc.labels(logs))


def test_scaled_values_are_refused_and_raw_is_only_read_when_named(cli, screen):
    scaled = screen[:, :8].copy()
    scaled.layers["counts"], scaled.raw, scaled.X = scaled.X, screen, scaled.X.toarray() - 0.5
    scaled.write_h5ad("scaled.h5ad")
    message = cli.error("vcc", "labels", "--input", "scaled.h5ad")
    assert "negative" in message and "--layer: there is raw, counts" in message
    for source in (scaled, "scaled.h5ad"):
        assert_frame_equal(vcc.labels(source, layer="raw"), vcc.labels(screen))
        assert_frame_equal(vcc.labels(source, layer="counts"), vcc.labels(screen[:, :8]))
    screen.X.data[3] = np.nan
    with pytest.raises(VecformerError, match="NaN"):
        vcc.labels(screen)


@pytest.mark.parametrize("column", ["cell_line", "Cell Type"])
def test_mixed_cell_lines_stop(cli, screen, column):
    screen.obs[column] = np.where(np.arange(screen.n_obs) % 3, "K562", "RPE1")
    screen.write_h5ad("mixed.h5ad")
    arguments = (
        "vcc",
        "labels",
        "--input",
        "mixed.h5ad",
        "--p-values",
        "normal",
        "--force",
        "--out",
        "tests.parquet",
    )
    assert all(word in cli.error(*arguments) for word in ("K562, RPE1", "--where", "--pool"))
    assert "K562, RPE1" in cli.error(*arguments, "--where", f"{column}=HeLa")
    cli.json(*arguments, "--where", f"{column}=k562")
    assert_equals_scipy(
        pd.read_parquet("tests.parquet"), log_normalised(screen[screen.obs[column] == "K562"])
    )
    cli.json(*arguments, "--pool")
    assert_equals_scipy(pd.read_parquet("tests.parquet"), log_normalised(screen))


def test_wrong_names_list_what_the_file_has(cli, screen):
    relabelled(screen, "guide", controls="safe").write_h5ad("screen.h5ad")
    labels = ("vcc", "labels", "--input", "screen.h5ad")
    assert "Their columns: guide" in cli.error(*labels)
    assert "Did you mean 'guide'" in cli.error(*labels, "--target-column", "gide")
    assert "safe (200), G0 (40)" in cli.error(*labels, "--target-column", "guide", "--control", "NT")
    assert "from: X" in cli.error(*labels, "--layer", "counts")
    assert (
        cli.json(*labels, "--target-column", "Guide", "--control", "safe", "--control", "G3")["perturbations"]
        == 3
    )
    with pytest.raises(VecformerError, match="several labels that may be controls: NT, non-targeting"):
        vcc.labels(relabelled(screen, G0="NT"))


def test_bad_files_and_flags(cli, screen):
    Path("text.h5ad").write_text("cells")
    screen.X.indices[5] = 99
    screen.write_h5ad("damaged.h5ad")
    cli.json("vcc", "build-graph", "--out", "genes.h5ad")
    for arguments, cause in {
        ("--input", "text.h5ad"): "Cannot read text.h5ad",
        ("--input", "absent.h5ad"): "no file absent.h5ad",
        ("--input", "damaged.h5ad"): "out of range",
        ("--input", "genes.h5ad"): "gene graph already",
        ("--k", 0): "--k",
        ("--where", "day"): "COL=VALUE",
        ("--values", "tpm"): "--values",
        ("--out", "genes.csv"): ".h5ad",
    }.items():
        assert cause in cli.error("vcc", "build-graph", *arguments)
    assert not Path("runs").exists()


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix])
def test_guides_and_antibodies_are_no_genes(screen, form):
    screen.X = form(screen.X)
    screen.var["feature_types"] = [
        "Antibody Capture",
        *["Gene Expression"] * 9,
        "CRISPR Guide Capture",
        "Gene Expression",
    ]
    assert_equals_scipy(as_in_scipy(screen), log_normalised(screen[:, [*range(1, 10), 11]]))


def test_punctuation_tells_cell_types_and_numbers_apart(screen):
    numbered = relabelled(screen, controls=-1, G0=1, G1=2, G2=3, G3=4)
    assert_same_numbers(vcc.labels(numbered, control=-1), vcc.labels(screen))
    screen.obs["cell_type"] = np.where(np.arange(screen.n_obs) % 2, "CD4+", "CD4-")
    with pytest.raises(VecformerError, match="several kinds"):
        vcc.labels(screen)


def test_row_numbers_are_no_gene_ids(screen):
    other = relabelled(screen, G0="UNMEASURED_1")
    other.var = pd.DataFrame({"gene_short_name": screen.var_names}, np.arange(12).astype(str))
    genes = vcc.build_graph(other, graph=pd.DataFrame({"Unnamed: 0": [0], "a": ["G5"], "b": ["G6"]}))
    assert genes.obs["target_measured"].tolist() == [True, True, True, False]
    assert set(genes.varp["coexpression"].indices) == {5, 6}


def test_shares_of_a_total_are_no_logs(screen):
    screen.X = screen.X.toarray() / screen.X.sum(1).A.astype(np.float64)
    assert vcc.build_graph(screen).uns["vecformer"]["values"] == "counts"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"min_cells": 0}, "Invalid `min_cells` (0): input should be greater"),
        ({"where": "cell_line"}, "Invalid `where` ('cell_line'): input should be a valid dict"),
        ({"layer": ["a b"]}, "Invalid `layer` (['a b']): input should be a valid string"),
    ],
)
def test_an_invalid_keyword_is_named_with_its_value_as_given(screen, keywords, message):
    with pytest.raises(VecformerError) as caught:
        vcc.labels(screen, **keywords)
    assert str(caught.value).startswith(message)
