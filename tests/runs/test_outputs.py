"""No command loses a file: what --force replaces, when it does, and what it leaves."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import generated_arrays, history, interrupted

from vecformer_cli import experiments, files
from vecformer_cli.core import Task, VecformerError
from vecformer_cli.datasets import mapped
from vecformer_cli.datasets.formats.npz import NpzOpener

TINY = {"hidden": 4, "epochs": 2}
FLAGS = {
    "finetune": ("--model", "mlp"),
    "compare": ("--models", "mlp", "--seeds", 1),
    "tune": ("--model", "mlp", "--trials", 1),
}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """They take most of a tiny comparison's time."""
    page = '<meta name="generator" content="vecformer">'
    monkeypatch.setattr("vecformer_cli.reports.pages.comparison_page", lambda *_: page)
    monkeypatch.setattr("vecformer_cli.reports.pages.run_page", lambda *_: page)


def command(verb, *more, out="out"):
    return verb, "--dataset", "graph.npz", *FLAGS[verb], "--hidden", 4, "--epochs", 2, "--out", out, *more


def snapshot(folder="."):
    return {path: path.read_bytes() for path in files.files_under(Path(folder)) if path.name != files.LOCK}


def plant(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text("mine")
    return {Path(folder, name): b"mine" for name in names}


def in_memory():
    x, y, edges = generated_arrays().values()
    return {"nodes": pd.DataFrame({"id": range(150), "y": y}), "edges": pd.DataFrame(edges), "features": x}


@pytest.mark.parametrize(
    ("verb", "needed"), [("finetune", "result.json"), ("compare", "results.csv"), ("tune", "best.toml")]
)
def test_force_leaves_the_users_files_and_stops_at_one_that_is_in_its_way(cli, graph, verb, needed):
    mine = plant("out", needed)
    assert needed in cli.error(*command(verb, "--force")) and snapshot("out") == mine
    Path("out", needed).unlink()
    names = {"weights-mine.safetensors", "events.out.tfevents.1", "given-nodes.csv", "mlp-seed7/run.json"}
    names |= {"results.csv", "best.toml", *["report.html"] * (verb != "compare")} - {needed}
    mine = plant("out", *names)
    assert "--force" in cli.error(*command(verb))
    for seed in (0, 1):
        said = cli.json(*command(verb, "--force", "--seed", seed))
        assert said.get("run", said.get("out")) == "out" and snapshot("out").items() > mine.items()
    assert not any(files.DRAFT.encode() in content for content in snapshot("out").values())
    assert not Path("out/mlp-seed0").exists() and not Path("out", files.DRAFT).exists()
    assert "--out" in cli.error(*command(verb, "--force", out=""))
    assert "Give an --out" in cli.error(verb, "--force")
    if verb != "finetune":
        plant("out", needed)
        assert needed in cli.error(*command(verb, "--force")) and needed in cli.error(
            *command(verb, "--resume")
        )


@pytest.mark.parametrize("verb", FLAGS)
def test_a_replacement_that_fails_is_dropped_and_one_that_is_stopped_resumes(cli, graph, verb):
    def stop(*_):
        assert "Another process" in cli.error(*command(verb, "--force", out=out))
        raise KeyboardInterrupt

    first, before = cli.json(*command(verb)), snapshot("out")
    assert "NaN" in cli.error(*command(verb, "--force", "--lr", 1e30, "--epochs", 9))
    assert snapshot("out") == before and cli.json(verb, "--resume", "--out", "out") == first
    shutil.copytree("out", out := Path("runs/001-out"))
    before, own = (
        snapshot(out),
        {"compare": {"models": "mlp", "seeds": 1}, "tune": {"trials": 1}}.get(verb, {}),
    )
    with pytest.raises(KeyboardInterrupt):
        getattr(experiments, verb)(dataset=graph, out=out, force=True, on_epoch=stop, seed=5, **TINY, **own)
    assert snapshot(out).items() > before.items()
    cli.json(verb, "--resume")
    (marker,) = (path for path in out.glob("*.json") if path.stem in ("run", "comparison", "tuning"))
    assert '"seed": 5' in marker.read_text() and not (out / files.DRAFT).exists()


def test_a_full_disk_at_any_step_of_a_replacement_leaves_a_whole_run(cli, graph, monkeypatch):
    cli.json(*command("finetune", out="old"))
    mine, steps, fail_at = plant("old", "notes.txt"), [], None

    def failing(real):
        def step(*arguments, **keywords):
            steps.append(real)
            if len(steps) == fail_at:
                raise OSError(errno.ENOSPC, "full")
            return real(*arguments, **keywords)

        return step

    monkeypatch.setattr(Path, "replace", failing(Path.replace))
    monkeypatch.setattr(Path, "unlink", failing(Path.unlink))
    monkeypatch.setattr("vecformer_cli.estimators.checkpoints.CHECKPOINT_SECONDS", 1e9)
    new, epochs = {"dataset": graph, "model": "mlp", "hidden": 4, "epochs": 1, "force": True}, []
    experiments.finetune(out=shutil.copytree("old", "new"), **new)
    for fail_at in range(1, len(steps) + 1):
        steps.clear()
        with pytest.raises(OSError, match=r"Cannot write|full"):
            experiments.finetune(out=(out := Path(shutil.copytree("old", f"at-{fail_at}"))), **new)
        epochs.append(experiments.evaluate(out).epochs)
        assert len(history(out)) == epochs[-1] and (out / "notes.txt").read_bytes() in mine.values()
    assert epochs == sorted(epochs, reverse=True) and set(epochs) == {1, 2}


def test_a_folder_that_another_command_took_meanwhile_is_left_to_it(cli, graph, monkeypatch):
    load, theirs = NpzOpener.load, {}

    def slow(*arguments):
        monkeypatch.setattr(NpzOpener, "load", load)
        experiments.tune(dataset=graph, model="mlp", trials=1, out="out", seed=1, **TINY)
        theirs.update(snapshot("out"))
        return load(*arguments)

    monkeypatch.setattr(NpzOpener, "load", slow)
    assert "already exists" in cli.error(*command("tune")) and snapshot("out") == theirs


def test_a_tunings_file_is_replaced_unless_it_is_edited_or_an_input(cli, graph):
    cli.json(*command("tune", out="best.toml"))
    cli.json(*command("tune", "--force", "--seed", 1, out="best.toml"))
    cli.json("tune", "--resume", "--out", "best.toml", "--set", "seed=1", "--trials", 2)
    assert "2 trials have ended" in cli.error("tune", "--resume", "--out", "best.toml", "--trials", 1)
    for config in ("best.toml", "best-tuning/best.toml"):
        assert "an input" in cli.error("tune", "--config", config, "--out", "best.toml", "--force")
    Path("best.toml").write_text(edited := Path("best.toml").read_text().replace("epochs = 2", "epochs = 9"))
    assert "not even --force" in cli.error(*command("tune", "--force", out="best.toml"))
    assert Path("best.toml").read_text() == edited


def test_data_from_memory_is_neither_confused_with_the_users_files_nor_replaced_as_an_input(cli):
    settings = {"label": "y", "model": "mlp", "out": "run", **TINY}
    interrupted(("finetune", 1), **in_memory(), **settings, tensorboard=True)
    mine = plant("run", "given-nodes.csv", "given-features.npz", "events.out.tfevents.1")
    experiments.finetune(out="run", resume=True)
    before = snapshot("run")
    with pytest.raises(VecformerError, match="an input"):
        experiments.finetune(**in_memory() | {"nodes": "run/given-nodes.parquet"}, **settings, force=True)
    for verb, out in (("predict", "given-nodes.parquet"), ("embed", "given-features.npy")):
        assert "an input" in cli.error(verb, "run", "--out", f"run/{out}", "--force")
    assert snapshot("run") == before
    experiments.finetune(**in_memory() | {"features": None}, **settings, force=True)
    assert snapshot("run").items() > mine.items() and len(experiments.predict("run")) == 150
    assert not Path("run/given-features.npy").exists() and len([*Path("run").glob("events*")]) == 1


def test_a_file_is_replaced_only_by_its_own_kind(cli, graph):
    cli.json(*command("finetune", out="run"))
    np.save("mine.npy", np.zeros((150, 4), np.float32))
    pd.DataFrame({"id": [1], "prediction": [2], "checked": [True]}).to_parquet("mine.parquet")
    plant(".", "mine.csv", "mine.csv.gz", "mine.html", "run/report.html")
    outs = {"predict": ("p.csv", "p.tsv.gz", "p.parquet"), "embed": ("e.csv", "e.npy"), "report": ("r.html",)}
    for verb, names in outs.items():
        for name in names:
            Path(name).touch()
            for _ in range(2):
                getattr(experiments, verb)("run", out=name, force=True)
        assert "Give an --out" in cli.error(verb, "run", "--force")
    assert np.array_equal(np.load("e.npy", "r"), experiments.embed("run").iloc[:, 1:])
    before = snapshot()
    for verb, names in {
        "predict": ("e.csv", "mine.csv", "mine.csv.gz", "mine.parquet"),
        "embed": ("p.csv", "mine.npy"),
        "report": ("mine.html", "graph.npz", "run/run.json", "run/checkpoint.safetensors"),
    }.items():
        for name in names:
            assert name in cli.error(verb, "run", "--out", name, "--force")
    assert "report.html" in cli.error("report", "run") and snapshot() == before


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_an_input_is_known_through_links_and_as_a_folder_of_parts(tmp_path):
    (part,) = plant(tmp_path, "parts/0.csv")
    (tmp_path / "link.csv").symlink_to(part), (tmp_path / "linked").symlink_to(part.parent)
    (tmp_path / "hard.csv").hardlink_to(part)
    for out, given in (("link.csv", part), ("hard.csv", part), ("linked/1.csv", part.parent)):
        with pytest.raises(VecformerError, match="an input"):
            files.require_writable(tmp_path / out, True, given)


def test_a_converted_graph_is_not_mapped_while_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_BLOCK_EDGES", 2)
    with monkeypatch.context() as patch:
        patch.delattr("mmap.mmap")
        edges, task = np.array([[0, 2, 2], [1, 1, 2]]), Task("binary", ("a", "b"))
        mapped.write_mapped(tmp_path / "graph", task, np.eye(3, dtype=np.float32), edges, np.arange(3) % 2)
    assert mapped.read_mapped(tmp_path / "graph")[1].edge_index.tolist() == [[1, 0, 2, 1], [0, 1, 1, 2]]


def test_epochs_and_lr_mean_stage_1_on_pretrain_except_in_a_config(cli, graph):
    def used(run):
        settings = json.loads(Path(run, "run.json").read_text())["settings"]
        return [(settings[stage]["epochs"], settings[stage]["lr"]) for stage in ("pretrain", "finetune")]

    small = ("pretrain", "--dataset", graph, "--hidden", 4, "--codes", 4, "--tokens", 2)
    by_flags = used(cli.json(*small, "--epochs", 2, "--lr", 0.03)["run"])
    assert by_flags[0] == (2, 0.03) != by_flags[1]
    assert used(cli.json(*small, "--set", "epochs=2", "--set", "lr=0.03")["run"]) == by_flags
    assert (
        used(experiments.pretrain(dataset=graph, hidden=4, codes=4, tokens=2, epochs=2, lr=0.03).run)
        == by_flags
    )
    Path("both.toml").write_text("epochs = 7")
    said = cli(*small, "--config", "both.toml", "--epochs", 2, "--out", "run").stderr
    assert "Stage 1 does not use epochs" in said and [epochs for epochs, _ in used("run")] == [2, 7]


def test_flags_that_would_do_nothing_are_refused(cli):
    assert "--tensorboard" in cli.error("tune", "--tensorboard")
    assert "--trials is a count" in cli.error("compare", "--trials", 0)
