"""Which values of a label column are marks for "no label"."""

import re
from collections.abc import Collection

import numpy as np

from vecformer_cli.tables.cells import MISSING

_REGIONS = {"EU", "EUR", "EUROPE", "EMEA", "APAC", "ASIA", "LATAM", "AS", "AF", "SA", "OC"}
_NOT_LABELLED = ("unlabelled", "unlabeled")
_NOT_KNOWN = ("unknown", "missing")  # among words, these may be classes
_SENTINEL = re.compile(r"-9|-?9{2,}(\.9+)?|-?214748364[78]|-?3276[78]|65535")
FAR = 3  # a sentinel lies this many ranges of the other values away from them
FEWEST_QUANTITIES = 5


class DoubtError(ValueError):
    """The mark that it names may as well be a class."""


def sentinels_among(values: np.ndarray) -> list[float]:
    """Nines, or the end of an integer type, far from all other values. `values` ascend without repeats."""
    ends = dict.fromkeys([*values[:3].tolist(), *values[-3:].tolist()])
    suspects = [value for value in ends if _SENTINEL.fullmatch(f"{value:.15g}")]
    others = values[~np.isin(values, suspects)]
    return [each for each in suspects if len(others) > 1 and abs(others - each).min() > FAR * np.ptp(others)]


def marks_among_quantities(known: np.ndarray) -> list[float]:
    """Sentinels, and -1 where it recurs as the only negative value."""
    marks = sentinels_among(values := np.unique(known))
    others = values[~np.isin(values, marks)]
    if len(others) > FEWEST_QUANTITIES and others[0] == -1 and others[1] >= 0 and (known == -1).sum() > 1:
        marks.append(-1)
    return marks


def marks_among_classes(numbers: dict[str, float], words: Collection[str], *, are_indices: bool) -> set[str]:
    """`numbers` are the values that are numbers or truth values. Among indices, no class is negative."""
    marks = {word for word in words if word.casefold() in (*MISSING, *_NOT_LABELLED)}
    if names := {word for word in words if word not in marks and word.casefold() not in _NOT_KNOWN}:
        marks -= {word for word in marks if word.casefold() in ("none", "nat", "-")}
        if "NA" in marks and names & _REGIONS:
            marks.remove("NA")
        elif "NA" in marks and all(re.fullmatch("[A-Z]{2}", name) for name in names):
            raise DoubtError("NA")
    elif len(numbers) > 1:
        marks = set(words)
    values = np.unique(list(numbers.values()))
    dropped = sentinels_among(values)
    values = values[~np.isin(values, dropped)].tolist()
    negative = [value for value in values if value < 0]
    if len(values) - len(negative) + len(names) > 1:  # or else -1 and 1 are the two classes
        if values == [-1, 0, 1] and not (are_indices or names):
            raise DoubtError("-1")
        if are_indices or (negative and all(re.fullmatch(r"-(1|9+|100)", f"{n:g}") for n in negative)):
            dropped += negative
    return marks | {name for name, value in numbers.items() if value in dropped}
