"""Two real processes on loopback. Run as a program, this file is what they run."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import SMALL, assert_same_run, generated_arrays, history, reopened
from torch.testing import assert_close

from vecformer_cli import experiments
from vecformer_cli.estimators import checkpoints
from vecformer_cli.training import team
from vecformer_cli.training.loop import StageTrainer

# 90 training nodes in steps of 2 × 20 are uneven shares.
SETTINGS = {
    "dataset": "graph.npz",
    "hidden": 8,
    "codes": 4,
    "tokens": 2,
    "batch_size": 20,
    "pretrain": {"epochs": 2},
    "epochs": 4,
}
PLAIN = {"dropout": 0, "standardise": False, "pretrain": {"epochs": 0}, "epochs": 1}


def torchrun(*arguments):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--rdzv-backend",
        "c10d",
    ]
    command += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1", *map(str, arguments)]
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    outcome = subprocess.run(command, capture_output=True, text=True, timeout=240, env=environment)
    assert outcome.returncode == 0, outcome.stderr
    return outcome


def in_each_process():
    take_step, rank, steps = StageTrainer._take_step, int(os.environ["RANK"]), []
    is_first_attempt = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    checkpoints.CHECKPOINT_SECONDS, checkpoints.CHECKPOINT_SHARE = 0, float("inf")

    def watched(trainer, batch):
        if (
            rank
            and Path("killed/metrics.jsonl").exists()
            and is_first_attempt
            and (trainer.name, len(trainer.history)) == ("finetune", 2)
        ):
            os.kill(os.getpid(), signal.SIGKILL)
        before = {name: value.clone() for name, value in trainer.objective.model.state_dict().items()}
        logged = take_step(trainer, batch)
        if not steps and is_first_attempt:
            steps.append(
                (before, batch, [parameter.grad for parameter in trainer.objective.model.parameters()])
            )
            torch.save(steps[0], f"step{rank}.pt")
        return logged

    StageTrainer._take_step = watched
    with team.joined() as is_first:
        if is_first and is_first_attempt:
            experiments.finetune(out="plain", **SETTINGS | PLAIN)
            experiments.finetune(out="whole", **SETTINGS)
            experiments.compare(
                out="study", models="gcn,mlp", seeds=2, dataset="graph.npz", hidden=8, epochs=3
            )
            experiments.tune(out="tuning", trials=3, model="gcn", dataset="graph.npz", hidden=8, epochs=3)
        if is_first:
            experiments.finetune(out="killed", resume=True, **SETTINGS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("torchrun"))
        np.savez("graph.npz", **generated_arrays())
        Path("log").write_text(torchrun("--max-restarts", 1, __file__).stderr)
    return folder


def test_gradients_equal_those_of_one_process_on_the_same_batches(folder):
    (weights, first, got), (same_weights, second, same) = (
        torch.load(folder / f"step{rank}.pt", weights_only=False) for rank in (0, 1)
    )
    assert_close([weights, got], [same_weights, same], atol=0, rtol=0)
    assert not torch.equal(first.x[0], second.x[0])
    network, data = reopened(folder / "plain")
    network.model.load_state_dict(weights)
    objective = network.trainer("finetune", data.subsets["valid"]).objective.train()
    loss = sum(next(objective(batch))[1] for batch in (first, second)) / 2
    assert_close(list(torch.autograd.grad(loss, list(network.model.parameters()))), got)


def test_a_killed_worker_resumes_from_the_checkpoint_to_the_same_end(folder):
    assert "SIGKILL" in (folder / "log").read_text() or "exitcode: -9" in (folder / "log").read_text()
    assert_same_run(folder / "killed", folder / "whole")
    assert len(history(folder / "killed")) == 6


def test_compare_and_tune_spread_their_runs_and_give_what_one_process_gives(folder, tmp_path):
    alone = {"dataset": folder / "graph.npz", "hidden": 8, "epochs": 3}
    study = json.loads((folder / "study/results.json").read_text())
    expected = experiments.compare(out=tmp_path / "study", models="gcn,mlp", seeds=2, **alone)
    assert [entry["scores"] for entry in study["models"]] == [entry.scores for entry in expected.models]
    assert (
        experiments.tune(out=folder / "tuning", resume=True).trials
        == experiments.tune(out=tmp_path / "tuning", trials=3, model="gcn", **alone).trials
    )


def test_the_command_prints_and_writes_once(cli, graph, device):
    if device.type == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    outcome = torchrun(
        "-m",
        "vecformer_cli",
        "finetune",
        "--dataset",
        graph,
        *SMALL,
        *("--gpu", 0) * (device.type == "cuda"),
        "--json",
    )
    assert [str(run) for run in Path("runs").iterdir()] == [json.loads(outcome.stdout)["run"]]
    assert outcome.stderr.count("2 processes") == 1


if __name__ == "__main__":
    in_each_process()
