"""Gene calls that are not false, scores that are not flattered, and files that are not lost."""

import errno
import subprocess
import sys
from pathlib import Path

import anndata
import numba
import numpy as np
import pandas as pd
import pytest
import typer
import vecformer_vcc as vcc
from conftest import load, split_of
from numba.core.caching import IndexDataCacheFile
from screens import CONTROL, generated_screen
from vecformer_vcc import commands, differential
from vecformer_vcc import screen as screen_module
from vecformer_vcc.genes import gene_table
from vecformer_vcc.guides import TargetFinder

from vecformer_cli import experiments
from vecformer_cli.core import VecformerError
from vecformer_cli.datasets.splits import choose_split
from vecformer_cli.ops.jit import kernel


def screen_of(counts, labels, **obs):
    cells = pd.DataFrame({"target_gene": labels, **obs}).rename(index=str)
    genes = pd.DataFrame(index=[f"GENE{gene}" for gene in range(counts.shape[1])])
    return anndata.AnnData(counts.astype(np.float32), cells, genes)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A gene graph, a run on it, and the targets of each part of its split."""
    folder = tmp_path_factory.mktemp("trained")
    genes = vcc.build_graph(generated_screen(genes=60), k=2, out=folder / "genes.h5ad")
    run = experiments.finetune(dataset=folder / "genes.h5ad", model="mlp", epochs=1, out=folder / "run").run
    split = split_of(run)
    return (
        folder / "genes.h5ad",
        run,
        {part: list(genes.obs_names[rows.numpy()]) for part, rows in split.items()},
    )


GUIDES = [
    *("{gene}_pDS26{n}", "{gene}-pBA58{n}", "{gene}_BC0{n}", "{gene}_only_pMJ14{n}", "{gene}_sgRNA_{n}"),
    *(
        "sg{gene}_{n}",
        "sg{gene}-{letter}",
        "p_sg{gene}_{n}",
        "Library_{gene}_{n}",
        "{gene}|{n}",
        "{gene} sg{n}",
    ),
    *(
        "{gene}_{letter}",
        "{gene}_+_5885896{n}.23-P1P2",
        "{gene}_ACGTACGTACGTACGTAC{base}",
        "10{n}_{gene}_P1P2",
    ),
]


@pytest.mark.parametrize("form", GUIDES)
def test_guides_of_any_form_name_their_gene(form):
    genes = ["STAT1", "HLA-A", "C1orf43", "JAK2", "CD86"]  # the last two were not measured
    labels = [form.format(gene=gene, n=n, letter="ab"[n], base="AC"[n]) for gene in genes for n in (0, 1)]
    finder = TargetFinder(gene_table(pd.DataFrame(index=genes[:3])), labels)
    assert [finder.target_names(label) for label in labels] == [[gene] for gene in genes for _ in "ab"]


def test_pairs_and_lookalikes_are_no_guides():
    labels = ["STAT1", "JAK2", "STAT1_JAK2", "JAK2_GATA2_pMJ1", "STAT1+CD86", "GATA2-AS1", "HLA-B", "HLA-C"]
    finder = TargetFinder(gene_table(pd.DataFrame(index=["STAT1", "GATA2"])), labels)
    assert list(map(finder.target_key, labels)) == [
        *("stat1", "jak2", "jak2+stat1", "gata2+jak2", "cd86+stat1", "gata2-as1", "hla-b", "hla-c")
    ]


def test_guides_share_a_side_of_the_split_and_an_earlier_graph_keeps_its_data(tmp_path):
    labels = [f"GENE{gene}_pDS{guide}" for gene in range(10) for guide in (1, 2, 3)] + [CONTROL] * 3
    genes = vcc.build_graph(screen_of(np.random.default_rng(0).poisson(3, (660, 20)), np.repeat(labels, 20)))
    genes.write_h5ad(tmp_path / "new.h5ad")
    del genes.uns["vecformer"]["any_guides"], genes.uns["vecformer"]["p_values"]
    genes.write_h5ad(tmp_path / "earlier.h5ad")
    new, earlier = load(tmp_path / "new.h5ad"), load(tmp_path / "earlier.h5ad")
    for split in (choose_split(new, None), choose_split(new, "5-fold"), choose_split(earlier, None)):
        assert sum(len(set((rows // 3).tolist())) for rows in split.values()) == 10
    assert earlier.graph.origin.tolist() == list(range(30))  # it is in the fingerprint of that graph's runs


def test_rules_do_not_count_the_other_guides_against_a_gene():
    rows = [(f"G{gene}_pDS{n}", f"G{other}") for gene in range(4) for n in (1, 2) for other in range(8)]
    truth = pd.DataFrame(rows, columns=["target", "feature"]).assign(log2_fold_change=1)
    truth["fdr"] = np.where(
        truth["feature"].str[1].astype(int) == truth["target"].str[1].astype(int) + 4, 0, 1
    )
    assert vcc.score(truth, truth).rules["frequency"]["des"] == 0


def test_targets_that_were_trained_on_are_not_scored(cli, trained):
    genes, run, parts = trained
    seen = [parts["train"][0], parts["valid"][0]]
    for name, targets in {"seen": seen, "held": parts["test"], "mixed": seen + parts["test"]}.items():
        cli.json("vcc", "predict", run, "--targets", ",".join(targets), "--out", f"{name}.csv")
    score = ("vcc", "score", "--truth", genes, "--predicted")
    held, mixed = cli.json(*score, "held.csv"), cli.json(*score, "mixed.csv")
    assert mixed == held | {"trained_on": seen} and list(held["per_perturbation"]) == parts["test"]
    assert "trained or selected on every" in cli(*score, "seen.csv").stderr
    assert set(cli.json(*score, "seen.csv")["metrics"].values()) == {None}
    assert list(cli.json(*score, "seen.csv", "--include-trained")["per_perturbation"]) == seen
    assert vcc.score(vcc.predict(run, seen + parts["test"]), genes).trained_on == seen
    pd.read_csv("seen.csv").drop(columns="trained_on").to_csv("unmarked.csv", index=False)
    assert "no column trained_on" in cli(*score, "unmarked.csv").stderr
    assert "--include-trained needs" in cli.error(*score, "unmarked.csv", "--include-trained")
    anndata.read_h5ad(genes)[parts["test"]].copy().write_h5ad("other.h5ad")
    assert vcc.predict(run, seen, dataset="other.h5ad")["trained_on"].all()


def test_rankings_that_are_alike_say_so(cli, trained):
    genes, run, parts = trained
    for targets in (parts["test"][0], ",".join(parts["test"])):
        outcome = cli("vcc", "predict", run, "--targets", targets, "--out", "p.csv", "--force")
        assert "hardly depends on the target" in outcome.stderr
    score = ("vcc", "score", "--truth", genes, "--predicted", "p.csv")
    assert "hardly depends" in cli(*score).stderr
    table = pd.read_csv("p.csv")
    table.assign(probability=np.random.default_rng(0).random(len(table))).to_csv("p.csv", index=False)
    outcome = cli(*score)
    assert outcome.code == 0 and "hardly depends" not in outcome.stderr


@pytest.mark.parametrize("rows", [1, 3])
def test_pseudobulk_is_named(cli, rows):
    labels = np.repeat([*"ABCDE", CONTROL], rows)
    screen_of(np.random.default_rng(0).poisson(900, (len(labels), 50)), labels).write_h5ad("bulk.h5ad")
    for flags in ((), ("--min-cells", 1)):
        assert "pseudobulk" in cli.error("vcc", "build-graph", "--input", "bulk.h5ad", *flags)
    assert "pseudobulk" in cli("vcc", "labels", "--input", "bulk.h5ad", "--min-cells", 1).stderr


def pooled(controls, sham, gap=0.7, column="donor", kinds=("left arm", "right arm")):
    """Generated cells of two kinds, and how many of each the controls and an idle target have."""
    random = np.random.default_rng(0)
    kind = np.repeat([0, 1, 0, 1], [*controls, *sham])
    counts = random.poisson(6 * random.lognormal(0, gap, (2, 120))[kind])
    labels = np.repeat([CONTROL, "SHAM"], [sum(controls), sum(sham)])
    guides = [f"{label}{kind[cell] if label == 'SHAM' else 9}" for cell, label in enumerate(labels)]
    return screen_of(counts, labels, **{column: np.array(kinds)[kind]}, guide=guides, depth=counts.sum(1))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"column": "batch", "kinds": (1, 2)}, {"column": "leiden"}, {"gap": 0.15}, {"controls": (300, 0)}],
    ids=str,
)
def test_kinds_that_would_pass_for_effects_stop_under_any_name(arguments):
    screen = pooled(**{"controls": (240, 60), "sham": (40, 160)} | arguments)
    column = screen.obs.columns[1]
    for function in (vcc.labels, vcc.build_graph):
        with pytest.raises(
            VecformerError, match=f"kinds in '{column}'.*where={{'{column}': '(left arm|1)'}}"
        ):
            function(screen)
    assert (vcc.labels(screen, pool=True)["fdr"] < 0.05).sum() > 15
    assert (vcc.labels(screen, where={column: screen.obs[column].iloc[0]})["fdr"] < 0.05).sum() == 0


def test_a_target_in_a_kind_without_controls_stops():
    screen = pooled((300, 0), (0, 200))
    screen.obs.iloc[:100, 0] = "OTHER"
    with pytest.raises(VecformerError, match=r"'donor'.* SHAM has other shares"):
        vcc.labels(screen)


@pytest.mark.parametrize(("sham", "gap"), [((160, 40), 0.7), ((40, 160), 0)])
def test_batches_that_are_balanced_or_alike_pass(sham, gap):
    assert (vcc.labels(pooled((240, 60), sham, gap))["fdr"] < 0.05).sum() == 0


def test_force_replaces_only_a_gene_graph(cli, monkeypatch):
    for name in ("screen", "bundled", "other"):
        generated_screen().write_h5ad(f"{name}.h5ad")
    monkeypatch.setattr(screen_module, "BUNDLED", Path("bundled.h5ad"))
    Path("network.csv").write_text("G0,G1\n")
    Path("network.h5ad").hardlink_to("network.csv")
    Path("screen.csv").hardlink_to("screen.h5ad")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    for *words, cause in (
        ("build-graph", "--out", "bundled.h5ad", "an input"),
        ("build-graph", "--graph", "network.csv", "--out", "network.h5ad", "an input"),
        ("build-graph", "--out", "other.h5ad", "gene graph"),
        ("labels", "--input", "screen.h5ad", "--out", "screen.csv", "an input"),
    ):
        assert cause in cli.error("vcc", *words, "--force")
    assert before == {path: path.read_bytes() for path in Path().glob("*.*")}


def test_every_flag_has_an_effect_or_is_refused(cli, trained, monkeypatch):
    genes, run, parts = trained
    screen = generated_screen(targets=4)
    screen.obs["day"], screen.obs["cell_line"] = np.arange(screen.n_obs) % 2, "K562"
    screen.obs["other"] = screen.obs["target_gene"].to_numpy()[::-1]
    screen.layers["other"] = screen.X[::-1]
    screen.X = screen.X.multiply(screen.X > 3).tocsr()
    screen.write_h5ad("screen.h5ad")
    screen.obs["cell_line"] = screen.obs["day"]
    screen.write_h5ad("lines.h5ad")
    Path("network.csv").write_text("G0,G1\n")
    vcc.predict(run, parts["test"] + parts["train"]).to_csv("all.csv", index=False)
    vcc.predict(run, parts["test"][:1]).to_csv("one.csv", index=False)
    vcc.build_graph(generated_screen(genes=60, seed=1), out="other.h5ad")
    threads, in_threads = set(), differential.in_threads
    monkeypatch.setattr(
        differential, "in_threads", lambda *given: threads.add(given[-1]) or in_threads(*given)
    )

    def effect(verb, *flags):
        """Why it was refused, or else all that came of it but the stored settings."""
        threads.clear()
        outcome = cli("vcc", verb, *bases[verb], *flags)
        if outcome.code:
            assert outcome.code == 2 and "Error: " in outcome.stderr
            return outcome.stderr
        printed, _, path = outcome.stdout.partition("File: ")
        if (path := Path(path.strip())).suffix == ".h5ad":
            graph = anndata.read_h5ad(path)
            content = graph.layers["fdr"].tobytes() + graph.varm["pca"].tobytes()
        else:
            content = path.is_file() and path.read_bytes()
        return printed, content, path.name, tuple(threads)

    cells = ("--input", "screen.h5ad")
    bases = {
        **{"labels": cells, "build-graph": cells, "predict": (run, "--targets", "G1")},
        "score": ("--predicted", "all.csv", "--truth", genes),
    }
    values = {
        **{
            "--input": ["lines.h5ad"],
            "--target-column": ["other"],
            "--control": ["G0"],
            "--where": ["day=1"],
        },
        **{"--layer": ["other"], "--values": ["log"], "--min-cells": [41], "--p-values": ["normal"]},
        **{"--correction": ["global"], "--threads": [17], "--k": [2], "--components": [2], "--fdr": [0.9]},
        **{"--graph": ["network.csv"], "--graph-cells": [50], "--targets": ["G2"], "--gpu": [-1]},
        **{"--dataset": ["other.h5ad"], "--predicted": ["one.csv"], "--truth": ["other.h5ad"]},
        **{"--force": [], "--json": [], "--include-trained": []},
    }
    needs = {"--pool": ("--input", "lines.h5ad"), "--allow-unmeasured": ("--targets", "NEW")}
    for verb, command in typer.main.get_group(commands.app).commands.items():
        plain, values["--out"] = effect(verb), [f"{verb}-out.{'h5ad' if verb == 'build-graph' else 'csv'}"]
        assert isinstance(plain, tuple)
        for flag in (parameter.opts[0] for parameter in command.params if parameter.opts[0].startswith("--")):
            if flag in needs:
                assert isinstance(effect(verb, *needs[flag]), str)
                assert isinstance(effect(verb, *needs[flag], flag), tuple)
            else:
                assert effect(verb, flag, *values[flag]) != plain, (verb, flag)
    assert "--graph replaces" in effect("build-graph", "--k", 5, "--graph", "network.csv")
    assert "--layer" in effect("labels", "--layer", "")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_build_graph_with_nowhere_to_write(tmp_path):
    """A full disk gives one message and leaves the earlier file. scanpy, which needs a cache, stays out."""
    generated_screen().write_h5ad(tmp_path / "screen.h5ad")
    vcc.build_graph(tmp_path / "screen.h5ad", out=(out := tmp_path / "genes.h5ad"))
    before = out.read_bytes()
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000));"
        "sys.modules['scanpy'] = None; from vecformer_cli.commands.app import main; main()"
    )
    words = ("vcc", "build-graph", "--input", tmp_path / "screen.h5ad", "--out", out, "--force")
    done = subprocess.run([sys.executable, "-B", "-c", program, *words], capture_output=True, text=True)
    assert done.returncode == 2 and "File too large" in done.stderr.splitlines()[-1], done.stderr
    assert out.read_bytes() == before and len(list(tmp_path.iterdir())) == 2


def test_a_kernel_runs_although_its_cache_cannot_be_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_save_data", full)
    assert kernel(lambda number: number + 1)(1) == 2
