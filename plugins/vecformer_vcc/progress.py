"""Work spread over threads, with a note now and then of how far it is."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from vecformer_cli.plugin import plugin_log

log = plugin_log(__name__)

NOTE_EVERY = 5  # seconds


def in_threads[Item, Outcome](
    what: str, work: Callable[[Item], Outcome], items: Sequence[Item], threads: int
) -> list[Outcome]:
    """A fault or Ctrl-C drops the items that have not begun."""
    outcomes, noted = [], time.monotonic()
    pool = ThreadPoolExecutor(threads)
    try:
        for outcome in pool.map(work, items):
            outcomes.append(outcome)
            if time.monotonic() - noted > NOTE_EVERY:
                log.info("%s: %d%%", what, 100 * len(outcomes) // len(items))
                noted = time.monotonic()
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes
