"""Each epoch's record as a line of metrics.jsonl, and perhaps as TensorBoard's scalars."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import chain
from typing import Any

from vecformer_cli.core import Stage, VecformerError
from vecformer_cli.files import naming_faults, write_bytes
from vecformer_cli.runs.folder import LOG, Run
from vecformer_cli.settings.request import OnEpoch
from vecformer_cli.training.loop import Record


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise VecformerError("--tensorboard needs that package. Install it with: pip install tensorboard")


@contextmanager
def epoch_log(run: Run, histories: Mapping[str, list[Record]], then: OnEpoch | None) -> Iterator[OnEpoch]:
    """It starts anew from `histories`, without the epochs after the last checkpoint, which are run again."""
    logged = 0
    board: Any = None

    def catch_up() -> None:
        nonlocal logged
        records: list[Record] = list(chain(*histories.values()))[logged:]
        lines = "".join(json.dumps(record) + "\n" for record in records).encode()
        if not logged:
            write_bytes(run.path / LOG, lines)
        else:
            with naming_faults(run.path / LOG), (run.path / LOG).open("ab") as file:
                file.write(lines)
        for record in records * bool(board):
            for name in (name for name, value in record.items() if isinstance(value, float)):
                board.add_scalar(f"{record['stage']}/{name}", record[name], record["epoch"])
        logged += len(records)

    def on_epoch(record: Record, stage: Stage) -> None:
        catch_up()
        if then:
            then(record, stage)

    with ExitStack() as stack:
        if run.manifest.settings["run"].get("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            for older in run.tensorboard_logs():
                older.unlink()
            # Absolute, as the writer would take a name such as s3:// for an address.
            board = stack.enter_context(SummaryWriter(str(run.path.absolute()), flush_secs=5))
        yield on_epoch
        catch_up()
