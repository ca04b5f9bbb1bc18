"""The switches of VECFORMER_CUDA. Fast paths stay off until their tests have passed on a real GPU."""

import os
from typing import Literal


def is_turned_on(name: Literal["triton", "graphs", "unrepeatable"]) -> bool:
    return name in os.environ.get("VECFORMER_CUDA", "").lower().replace(" ", "").split(",")
