"""What a job will cost in time, and what it did cost in memory."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import psutil
import torch

from vecformer_cli.experiments.job import Job
from vecformer_cli.experiments.stages import build_trainer
from vecformer_cli.training.machine import running_on

PROBE_STEPS = 3  # the first pays for sorting and compiling
SAMPLE_SECONDS = 0.02


def estimate_seconds(job: Job) -> tuple[float, float]:
    """The least and the most that a run takes, from a few steps of each stage. They train the job's model."""
    train = job.subsets["train"]
    least = most = 0.0
    with running_on(job.machine):
        batch = next(iter(job.source.batches(train, training=True)))
        assert batch.y is not None
        steps_per_epoch = train.graph.y[train.rows].numel() / batch.y.numel()
        # Scoring once also loads what it needs, which would otherwise count as the first run's memory.
        predictions = job.predict("valid")
        for metric in job.dataset.metric_names:
            job.metric(metric).score(predictions)
        start = time.perf_counter()
        job.predict("valid", job.training_machine)
        validation = time.perf_counter() - start
        for name, stage in job.plan.stages.items():
            trainer = build_trainer(job, name)
            is_validated, trainer.monitor = trainer.monitor is not None, None
            steps = islice(trainer.epochs(lambda: [batch], job.plan.run.seed), PROBE_STEPS)
            step = min((record["seconds"] for record in steps), default=0)
            epoch = step * steps_per_epoch + validation * is_validated
            least += epoch * (
                min(stage.epochs, stage.patience) if is_validated and stage.patience else stage.epochs
            )
            most += epoch * stage.epochs
    return least, most


def spell_seconds(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@dataclass
class Peak:
    bytes: int = 0


@contextmanager
def peak_memory(device: torch.device) -> Iterator[Peak]:
    """How far memory rose inside the block: the GPU's tensors, or the process's resident memory."""
    peak = Peak()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        yield peak
        peak.bytes = torch.cuda.max_memory_allocated(device) - before
        return
    # Sampled, because the system's own record of the peak cannot be reset between runs.
    process, done = psutil.Process(), threading.Event()
    before = process.memory_info().rss

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            peak.bytes = max(peak.bytes, process.memory_info().rss - before)

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()
