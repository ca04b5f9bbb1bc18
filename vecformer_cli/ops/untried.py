"""CUDA fast paths that stay off until their tests have passed on a real GPU."""

import os
from typing import Literal


def is_turned_on(name: Literal["triton", "graphs"]) -> bool:
    return name in os.environ.get("VECFORMER_CUDA", "").lower().replace(" ", "").split(",")
