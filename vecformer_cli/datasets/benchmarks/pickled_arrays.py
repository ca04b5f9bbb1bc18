"""Reads the pickles in which the Planetoid graphs are published, without running anything that they name.

Each name in the file is answered with an inert stand-in that only keeps the state it is given.
The real array is then built from that state.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp


class _StandIn:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _array(pickled: _StandIn) -> np.ndarray:
    _, shape, dtype, is_fortran, data = pickled.state
    number_type = np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1])
    raw = data.encode("latin1") if isinstance(data, str) else data  # Python 2 wrote bytes as text
    return np.frombuffer(raw, number_type).reshape(shape, order="F" if is_fortran else "C").copy()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "defaultdict":
            return lambda *_: {}
        if name in ("list", "ndarray", "_reconstruct", "dtype", "csr_matrix"):
            return type(name, (_StandIn,), {})
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which no array needs")


def read_pickled_array(path: Path) -> Any:
    """A NumPy array, a CSR matrix, or plain lists and dictionaries."""
    with path.open("rb") as file:
        pickled = _Unpickler(file, encoding="latin1").load()
    if not isinstance(pickled, _StandIn):
        return pickled
    if type(pickled).__name__ != "csr_matrix":
        return _array(pickled)
    parts = tuple(_array(pickled.state[part]) for part in ("data", "indices", "indptr"))
    matrix = sp.csr_array(parts, pickled.state["_shape"])
    matrix.check_format()
    return matrix
