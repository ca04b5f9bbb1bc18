"""How every numba kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """It releases the GIL, so run it `in_threads`: numba's own pool resets torch's thread count and
    kills forked workers. Sums may be reordered, but a NaN stays a NaN."""
    compiled = numba.njit(function, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")
    with suppress(RuntimeError):  # no folder is writable: compile anew in each process
        compiled.enable_caching()
    return compiled
