"""What vecformer 0.1.0 saved still opens, resumes and predicts. make_format_1.py made the files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import vecformer_vcc as vcc
from conftest import history
from customers import generated_customers, read
from pandas.testing import assert_frame_equal

import vecformer


@pytest.fixture(autouse=True)
def unpacked(cli):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"))
    for file in (*Path().rglob("*.json"), *Path().rglob("*.toml")):
        file.write_text(file.read_text().replace("/data", Path.cwd().as_posix()))
    assert stored("npz/run.json")["format_version"] == 1


def stored(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("run", ["table", "quantity", "npz"])
def test_a_run_predicts_and_scores_as_it_did(cli, run):
    before = stored(f"{run}/result.json")["metrics"]["test"]
    cli.json("predict", run, "--out", "now.csv")
    assert_frame_equal(
        *(pd.read_csv(name, keep_default_na=False) for name in ("now.csv", f"{run}.csv")), rtol=1e-4
    )
    now = vecformer.evaluate(run).metrics["test"]
    assert {name: now[name] for name in before} == pytest.approx(before, rel=1e-4)
    assert vecformer.report(run).exists()


def test_its_rows_are_known_again_in_another_order(cli):
    arrays, order = dict(np.load("graph.npz")), np.arange(45)[::-1]
    np.savez(
        "again.npz", **{name: 44 - each if name == "edges" else each[order] for name, each in arrays.items()}
    )
    assert vecformer.evaluate("npz", dataset="again.npz").per_class == vecformer.evaluate("npz").per_class
    nodes, edges = generated_customers(60)
    table = vecformer.predict("table", nodes=nodes[::-1], edges=edges.assign(paid=1 + edges.index % 3))
    np.testing.assert_allclose(table["p_yes"][::-1], read("table.csv")["p_yes"], rtol=1e-4)


def test_runs_resume_and_serve_as_a_start(cli):
    vecformer.finetune(out="unfinished", resume=True)
    vecformer.finetune(start_from="npz", out="next")
    for run in ("unfinished", "next"):
        assert [each["loss"] for each in history(run)] == pytest.approx(
            [each["loss"] for each in history("npz")], rel=1e-4
        )


def test_a_comparison_and_a_tuning_go_on(cli):
    before = stored("comparison/results.json")["models"]
    assert vecformer.report("comparison").exists()
    models = vecformer.compare(out="comparison", resume=True, seeds=2).models
    assert [each.scores[0] for each in models] == [each["mean"] for each in before]
    trials = [each["valid"] for each in stored("tuning/tuning.json")["ended"]]
    assert [
        each["valid"] for each in vecformer.tune(out="tuning", resume=True, trials=3).trials[:2]
    ] == trials


def test_a_gene_graph_its_run_and_a_converted_graph_open(cli):
    before, now = pd.read_csv("genes.csv"), vcc.predict("genes", "G1")
    np.testing.assert_allclose(now["probability"], before["probability"], rtol=1e-4)
    assert vecformer.evaluate("genes").rules == stored("genes/result.json")["rules"]
    assert vecformer.finetune(dataset="mapped", model="mlp", epochs=1).rows["test"] == 12
