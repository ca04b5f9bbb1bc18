"""How evenly and how sharply the nodes pick their codes: a loss for stage 1, and figures for its log."""

import math

import torch
from torch import Tensor

from vecformer_cli.ops.sparse import squared_norms

_LEAST_USE = 1e-12  # of which a logarithm is taken


def _mean_assignment(assignment: list[Tensor]) -> Tensor:
    total = torch.stack([block.sum(0, dtype=torch.float32) for block in assignment]).sum(0)
    return total / sum(map(len, assignment))


def spread_loss(assignment: list[Tensor]) -> Tensor:
    """Least when each node picks one code and all codes are picked equally often."""
    use = _mean_assignment(assignment)
    unevenness = (use * (use * len(use)).clamp(min=_LEAST_USE).log()).sum() / max(math.log(len(use)), 1)
    return unevenness + 1 - torch.cat([squared_norms(block) for block in assignment]).mean()


@torch.no_grad()
def code_use(book: str, assignment: list[Tensor]) -> dict[str, Tensor]:
    """How many codes are some node's first choice, and over how many the mean assignment is spread.

    Both are also high if every node weighs all codes alike, which the first choices' weight reveals.
    """
    weights, choices = map(torch.cat, zip(*(block.max(1) for block in assignment), strict=True))
    chosen = torch.zeros_like(assignment[0][0]).index_fill_(0, choices, 1)
    return {
        f"{book}_codes_used": chosen.float().sum(),
        f"{book}_perplexity": torch.special.entr(_mean_assignment(assignment)).sum().exp(),
        f"{book}_top_weight": weights.float().mean(),
    }
