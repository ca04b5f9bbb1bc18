"""The switches of VECFORMER_CUDA. Fast paths stay off until their tests have passed on a real GPU."""

import logging
import os
from functools import cache
from typing import Literal

import torch
from torch import Tensor

log = logging.getLogger(__name__)


def is_asked_for(word: Literal["triton", "graphs", "unrepeatable"]) -> bool:
    return word in os.environ.get("VECFORMER_CUDA", "").lower().replace(" ", "").split(",")


def suits_triton(values: Tensor) -> bool:
    is_supported = values.is_cuda and values.dtype in (torch.float32, torch.bfloat16)
    return is_supported and is_asked_for("triton") and _triton_works(values.device)


@cache
def _triton_works(device: torch.device) -> bool:
    """It needs a C compiler and a recent GPU, and torch brings it only on Linux. So try it."""
    try:
        from vecformer_cli.ops import edge_triton

        edge_triton.dots(
            *[torch.zeros(1, dtype=torch.long, device=device)] * 2, *torch.ones(2, 1, 1).to(device)
        )
    except Exception as error:
        log.warning("Triton's kernels cannot run here, so torch's slower ones are used: %s", error)
        return False
    return True
