"""Run folders: resuming, protecting, moving and opening damaged ones."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAM, SMALL, assert_same_run, contents, generated_arrays, history, interrupted

from vecformer_cli import experiments, files
from vecformer_cli.estimators import checkpoints
from vecformer_cli.training import folders


@pytest.fixture
def run(cli, graph):
    return Path(cli.json("finetune", "--dataset", graph, *SMALL, "--out", "run")["run"])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("name", "after_epochs"), [("SIGKILL", 10), ("SIGINT", 50)])
def test_a_killed_process_resumes_to_where_an_unbroken_one_ends(cli, name, after_epochs):
    command = ["finetune", *map(str, SMALL), "--pretrain-epochs", "40", "--epochs", "100", "--patience", "0"]
    log = Path("broken/metrics.jsonl")
    with subprocess.Popen(
        [*PROGRAM, *command, "--out", "broken"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") >= after_epochs):
            time.sleep(0.005)
        process.send_signal(getattr(signal, name))
        said = process.stderr.read()
    if name == "SIGINT":
        assert process.returncode == 130
        assert "vecformer finetune --resume --out broken" in said and "Traceback" not in said
        assert "leaked" not in said
    assert "unfinished" in cli.error("evaluate", "broken")
    assert "Resuming" in cli(*command, "--out", "broken", "--resume").stderr
    cli.json(*command, "--out", "unbroken")
    assert_same_run("broken", "unbroken")


@pytest.mark.parametrize("at", [("pretrain", 2), ("pretrain", 4), ("finetune", 1), ("finetune", 9)])
def test_resuming_from_any_checkpoint_keeps_the_optimiser_and_the_best_epoch(cli, graph, monkeypatch, at):
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SHARE", float("inf"))
    settings = {"dataset": graph, "hidden": 8, "norm": "batch", "patience": 9, "pretrain": {"epochs": 4}}
    experiments.finetune(out="unbroken", **settings)
    interrupted(at, **settings)
    (folder,) = Path("runs").iterdir()
    with (folder / "metrics.jsonl").open("a") as log:
        log.write('{"stage": "torn')
    assert f"Resuming {at[0]} after epoch {at[1]}" in cli("finetune", "--resume").stderr
    assert_same_run(folder, "unbroken")


def test_a_crash_at_any_write_leaves_a_folder_that_resumes(cli, graph, monkeypatch):
    command = ["finetune", "--dataset", graph, *SMALL, "--resume", "--out"]
    replace, writes, crash_at = Path.replace, [], None

    def crashing(self, target):
        writes.append(target)
        if len(writes) == crash_at:
            raise OSError("No space left on device")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", crashing)
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 1e9)
    cli.json(*command, "unbroken")
    assert len(writes) > 8
    for crash_at in range(1, len(writes) + 1):
        writes.clear()
        assert "No space left" in cli.error(*command, f"crash-{crash_at}")
        cli.json(*command, f"crash-{crash_at}")
        assert_same_run(f"crash-{crash_at}", "unbroken")


def test_resume_refuses_other_settings_and_other_data(cli, graph):
    interrupted(("finetune", 2), dataset=graph, model="gcn", out="run", lr=0.01)
    before = contents("run")
    assert "finetune.lr is 0.01 there and 0.1 here" in cli.error(
        "finetune", "--resume", "--out", "run", "--lr", 0.1
    )
    assert "finetune run" in cli.error("pretrain", "--resume", "--out", "run")
    np.savez(graph, **generated_arrays(seed=1))
    assert "not what the run" in cli.error("finetune", "--resume", "--out", "run")
    assert contents("run") == before


def test_resuming_a_finished_run_trains_nothing(cli, run):
    before = contents(run)
    assert cli.json("finetune", "--resume", "--out", run) == json.loads(before["result.json"])
    assert contents(run) == before


def test_a_run_is_replaced_only_by_force_and_a_valid_command(cli, graph, run):
    (run / "notes.txt").write_text("mine")
    cli.json("report", run)
    before = contents(run)
    assert "--force" in cli.error("finetune", "--dataset", graph, "--out", run)
    assert "Unknown setting" in cli.error(
        "finetune", "--dataset", graph, "--out", run, "--force", "--set", "x=1"
    )
    assert "another folder" in cli.error("finetune", "--from", run, "--out", run, "--force")
    assert "is a file" in cli.error("finetune", "--out", run / "notes.txt", "--force")
    with files.locked(run):
        assert "Another process" in cli.error("finetune", "--dataset", graph, "--out", run, "--force")
    assert contents(run) == before
    cli.json("finetune", "--dataset", graph, "--model", "mlp", "--epochs", 1, "--out", run, "--force")
    assert cli.json("evaluate", run)["model"] == "mlp"
    assert (run / "notes.txt").read_text() == "mine"
    assert not {"weights-pretrain.safetensors", "report.html"} & contents(run).keys()


def test_a_moved_run_works_with_moved_data_and_without_its_split_file(cli, graph):
    np.savez("split.npz", train=np.arange(90), valid=np.arange(90, 120), test=np.arange(120, 150))
    scores = cli.json("finetune", "--dataset", graph, "--split", "split.npz", *SMALL, "--out", "run")[
        "metrics"
    ]
    shutil.move("run", "else where"), shutil.move(graph, "moved.npz"), Path("split.npz").unlink()
    assert "does not exist" in cli.error("evaluate", "else where")
    assert cli.json("evaluate", "else where", "--dataset", "moved.npz")["metrics"] == scores
    assert cli.json("finetune", "--from", "else where", "--dataset", "moved.npz")["metrics"] == scores


def flip_last_bit(content):
    return content[:-1] + bytes([content[-1] ^ 1])


@pytest.mark.parametrize("damage", [None, lambda _: b"", lambda content: content[:-9], flip_last_bit])
@pytest.mark.parametrize(
    "name", ["run.json", "split.safetensors", "encoding.safetensors", "weights-finetune.safetensors"]
)
def test_a_damaged_file_is_named(cli, run, name, damage):
    if damage:
        (run / name).write_bytes(damage((run / name).read_bytes()))
    else:
        (run / name).unlink()
    message = cli.error("evaluate", run)
    assert "damaged" in message and name in message


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda manifest: manifest.update(format_version=folders.FORMAT_VERSION + 1), "Upgrade vecformer"),
        (lambda manifest: manifest.pop("data"), "damaged"),
        (lambda manifest: manifest.update(stages=["../elsewhere"]), "damaged"),
        (lambda manifest: manifest.update(stages=[]), "damaged"),
        (lambda manifest: manifest["settings"]["encoder"].update(hidden=4), "do not fit the saved weight"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(cli, run, change, says):
    manifest = json.loads((run / "run.json").read_text())
    change(manifest)
    (run / "run.json").write_text(json.dumps(manifest))
    assert says in cli.error("evaluate", run)


def test_a_damaged_checkpoint_says_how_to_go_on(cli, graph):
    interrupted(("finetune", 2), dataset=graph, model="gcn", epochs=4, out="run")
    Path("run/checkpoint.safetensors").write_bytes(b"torn")
    assert "Delete that file" in cli.error("finetune", "--resume", "--out", "run")
    Path("run/checkpoint.safetensors").unlink()
    assert cli.json("finetune", "--resume", "--out", "run")["epochs"] == 4


def test_a_pretrained_run_points_to_finetune_and_refuses_what_does_not_fit_it(cli, graph):
    cli.json("pretrain", "--dataset", graph, *SMALL, "--out", "run")
    assert "vecformer finetune --from run" in cli.error("evaluate", "run")
    for flag, value in {
        "--hidden": 8,
        "--codes": 4,
        "--layers": 1,
        "--model": "gat",
        "--pretrain-epochs": 9,
    }.items():
        assert f"{value}" in cli.error("finetune", "--from", "run", flag, value).split("do not fit")[1]
    assert not Path("runs").exists()


def test_data_that_does_not_fit_the_run_is_refused(cli, run):
    np.savez("wider.npz", **generated_arrays(features=13))
    np.savez("more-classes.npz", **generated_arrays(classes=5))
    for command in (["evaluate", run], ["finetune", "--from", run]):
        assert "12 features per node, but this data has 13" in cli.error(*command, "--dataset", "wider.npz")
    assert "none of the run's classes" in cli.error("evaluate", run, "--dataset", "more-classes.npz")


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_its_pretraining(cli, graph):
    message = cli.error("finetune", "--dataset", graph, *SMALL, "--lr", 1e30, "--out", "run")
    assert "NaN" in message and "--from run" in message and "--lr" in message
    assert all(np.isfinite(record["loss"]) for record in history("run"))
    assert cli.json("finetune", "--from", "run", "--lr", 0.01)["epochs"] == 5
