"""Tensors that may be larger than memory."""

import math
import shutil
import tempfile

import numpy as np
import torch
from torch import Tensor

from vecformer_cli.core import VecformerError

MOST_BYTES_IN_MEMORY = 1 << 29
BLOCK_ROWS = 1 << 16  # to work on at a time


def large_empty(*shape: int) -> Tensor:
    """float32. A large one is a map of a temporary file, whose pages the system can drop and read again."""
    if (size := 4 * math.prod(shape)) <= MOST_BYTES_IN_MEMORY:
        return torch.empty(shape)
    if shutil.disk_usage(folder := tempfile.gettempdir()).free < size:
        raise VecformerError(
            f"{folder} lacks {size / 2**30:.1f} GB for this graph. Set TMPDIR to another folder."
        )
    with tempfile.TemporaryFile() as file:
        return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=shape))
