"""What an experiment returns, prints with --json, and saves as result.json."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Scores = dict[str, float]


@dataclass(frozen=True)
class Result:
    run: Path
    model: str
    dataset: str
    params: int
    epochs: int  # of the last stage, as is the next
    seconds_per_epoch: float  # the median of forward, backward and step, without validation
    stages: dict[str, Scores]  # each one's epochs, best_epoch and seconds_per_epoch
    metrics: dict[str, Scores]  # by split
    per_class: dict[str, dict[str, Scores]] = field(default_factory=dict)  # by split and class

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"run": str(self.run)}
