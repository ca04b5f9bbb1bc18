"""How every numba kernel is compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _Cache(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba watches only the kernel's own file, though it compiles in those that the file imports."""
        kernels = filter(numba.extending.is_jitted, list(self._py_func.__globals__.values()))
        files = sorted({Path(each.py_func.__code__.co_filename) for each in kernels})
        return super()._index_key(signature, codegen), zlib.crc32(b"".join(map(Path.read_bytes, files)))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """A full disk costs the next process a compilation, and this one nothing."""
        try:
            super().save_overload(signature, compiled)
        except OSError:
            with suppress(OSError):
                self.flush()  # the index is written first, and may now name an older version's code


def kernel(function: Callable[..., Any]) -> Any:
    """It releases the GIL, so run it `in_threads`: numba's own pool resets torch's thread count and
    kills forked workers. Sums may be reordered, but a NaN stays a NaN."""
    compiled = numba.njit(function, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")
    with suppress(RuntimeError):  # no folder is writable: compile anew in each process
        compiled._cache = _Cache(function)  # noqa: SLF001 (as enable_caching does)
    return compiled
