"""A parameter budget, as `--params` takes it."""

import re
from typing import Literal

Grow = Literal["width", "depth", "both"]
LARGEST_BUDGET = 200_000_000


def parse_budget(text: object) -> int:
    """500k, 1.3m or 500000."""
    match = re.fullmatch(r"(\d*\.?\d+(?:e\d)?)\s*([km]?)", str(text).strip().lower().replace("_", ""))
    if (
        not match
        or not 1 <= (budget := float(match[1]) * {"": 1, "k": 1e3, "m": 1e6}[match[2]]) <= LARGEST_BUDGET
    ):
        raise ValueError(
            f"write a parameter count up to {spell_budget(LARGEST_BUDGET)}, as 500k, 1.3m or 500000"
        )
    return round(budget)


def spell_budget(budget: int) -> str:
    """The shortest text that `parse_budget` reads as the same number."""
    return min(str(budget), f"{budget / 1e3:.12g}k", *[f"{budget / 1e6:.12g}m"] * (budget >= 1e6), key=len)
