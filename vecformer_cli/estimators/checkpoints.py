"""A network's files: each finished stage's weights, and the checkpoint of the stage that is under way."""

import logging
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from vecformer_cli.training.folders import reading_saved
from vecformer_cli.training.loop import Record, StageTrainer
from vecformer_cli.training.storage import read_tensors, write_tensors

log = logging.getLogger(__name__)

CHECKPOINT, WEIGHTS = "checkpoint.safetensors", "weights-{}.safetensors"
# A checkpoint is due after this long, or later if that keeps its cost under this share of the time.
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 2.0, 0.02


def restore(trainer: StageTrainer, folder: Path) -> None:
    if (folder / CHECKPOINT).exists():
        with reading_saved(folder, CHECKPOINT, "Delete that file, and --resume will redo the stage."):
            tensors, history = read_tensors(folder / CHECKPOINT)
            is_this_stage = history[-1]["stage"] == trainer.name
        if is_this_stage:
            trainer.restore(tensors, history)
            log.info("Resuming %s after epoch %d.", trainer.name, len(history))


def with_checkpoints(epochs: Iterable[Record], trainer: StageTrainer, folder: Path) -> Iterator[Record]:
    due = 0.0
    for record in epochs:
        if (now := time.monotonic()) >= due:
            write_tensors(folder / CHECKPOINT, trainer.state_tensors(), trainer.history)
            due = now + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / CHECKPOINT_SHARE)
        yield record
