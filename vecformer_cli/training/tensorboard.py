"""Each epoch's record as TensorBoard scalars, in the run's folder."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from vecformer_cli.core import VecformerError
from vecformer_cli.training.loop import Record
from vecformer_cli.training.run import Run


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise VecformerError("--tensorboard needs that package. Install it with: pip install tensorboard")


@contextmanager
def tensorboard_log(run: Run, is_on: bool, so_far: Iterable[Record]) -> Iterator[Callable[[Record], None]]:
    """The log starts anew from `so_far`, so that no epoch of a resumed run shows twice."""
    if not is_on:
        yield lambda _: None
        return
    from torch.utils.tensorboard import SummaryWriter

    for older in run.tensorboard_logs():
        older.unlink()
    # Absolute, as the writer would take a name such as s3:// for an address.
    with SummaryWriter(str(run.path.absolute()), flush_secs=5) as writer:

        def write(record: Record) -> None:
            for name, value in record.items():
                if isinstance(value, float):
                    writer.add_scalar(f"{record['stage']}/{name}", value, record["epoch"])

        for record in so_far:
            write(record)
        yield write
