"""Finds the width and depth at which a model has a given number of parameters."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from vecformer_cli.settings.budget import Grow

WIDTH, FEEDFORWARD = "hidden", "feedforward"
DEPTHS = ("layers", "attention_layers")  # the first of these that a model has is the one that grows
SET_BY_BUDGET = {"width": (WIDTH, FEEDFORWARD), "depth": DEPTHS, "both": (WIDTH, FEEDFORWARD, *DEPTHS)}
TOLERANCE = 0.03
_LARGEST_SIZE = 2**16
_WIDEST_GAP = 64  # between two valid sizes, as when the heads must divide the width


class Shape(NamedTuple):
    width: int
    depth: int


def nearest_shape(count: Callable[[Shape], int | None], start: Shape, budget: int, grow: Grow) -> Shape:
    """The shape whose `count` is nearest to `budget`. `count` is None for a shape that is not valid."""
    count = cache(count)
    if grow == "depth":
        return _search(count, lambda depth: Shape(start.width, depth), budget)
    depths = [start.depth]
    if grow == "both":  # in the starting proportion, or as near to it as meets the budget
        depth = _search(
            count, lambda width: Shape(width, max(1, round(start.depth * width / start.width))), budget
        ).depth
        depths = [depth + change for change in (0, -1, 1, -2, 2) if depth + change > 0]
    misses = {}
    for depth in depths:
        shape = _search(count, partial(Shape, depth=depth), budget)
        misses[shape] = abs((count(shape) or math.inf) - budget)
        if misses[shape] <= TOLERANCE * budget:
            break
    return min(misses, key=misses.__getitem__)


def _search(count: Callable[[Shape], int | None], shape_at: Callable[[int], Shape], budget: int) -> Shape:
    def first_valid(size: int) -> tuple[float, Shape]:
        for shape in map(shape_at, range(size, size + _WIDEST_GAP)):
            if (parameters := count(shape)) is not None:
                return parameters, shape
        return math.inf, shape

    # Doubling from below, so that nothing much larger than the budget is ever built.
    top = 1
    while top < _LARGEST_SIZE and first_valid(top)[0] < budget:
        top *= 2
    above = bisect_left(
        range(top + 1), float(budget), top // 2 + 1, top, key=lambda size: first_valid(size)[0]
    )
    return min(map(first_valid, (max(above - 1, 1), above)), key=lambda found: abs(found[0] - budget))[1]
