"""Opens an .npz file without unpickling anything."""

from collections.abc import Collection
from pathlib import Path
from zipfile import is_zipfile

import numpy as np


def read_npz(path: Path, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """Those of the `wanted` arrays that the file has, in whatever letter case.

    The others are left unread: published files hold pickled extras.
    """
    if not is_zipfile(path):
        raise ValueError("it is not an .npz file, or it is cut short")
    with np.load(path, allow_pickle=False) as file:
        return {name.lower(): file[name] for name in file if name.lower() in wanted}
