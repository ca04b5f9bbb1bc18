"""What the experiments return, print with --json, and save."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Scores = dict[str, int | float]  # both, so that a count is read back as a count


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
    smoothing: list[float] = field(default_factory=list)  # the mean average distance after each layer
    rules: dict[str, dict[str, Scores]] = field(default_factory=dict)  # the dataset's simple ones, by split
    verdict: str = ""  # on the model against those rules, or the baseline
    baselines: dict[str, dict[str, Scores]] = field(default_factory=dict)  # without rules: a constant answer
    rows: dict[str, int] = field(default_factory=dict)  # how many were scored, by split
    positive: str | None = None  # of two classes, the one that a ranking is to find
    fold: int | None = None  # from 1, if the split is one fold of `folds`
    folds: int | None = None
    still_improving: bool = False  # when the epoch limit ended the last stage
    notes: list[str] = field(default_factory=list)  # what a reader of the scores must know

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"run": str(self.run)}

    def __fspath__(self) -> str:
        """So a result is accepted wherever a run is."""
        return str(self.run)

    @property
    def is_only_pretrained(self) -> bool:
        return "train" in self.metrics

    @property
    def metric(self) -> str:
        """The chief one, or nothing if the run was not scored."""
        return next(iter(self.metrics.get("valid", ())), "")


@dataclass(frozen=True)
class Attention:
    """A model's last global attention, on a sample of held-out nodes."""

    keys: int  # the tokens or nodes that each node attends to
    spreads: dict[str, float]  # by split: the deviation of a node's weights over their mean
    split: str  # that of the points
    points: list[list[float]]  # the principal components of each node's weights
    classes: list[int]


@dataclass(frozen=True)
class Trace:
    """A finished run with its epochs' records, by stage."""

    result: Result
    histories: dict[str, list[dict[str, Any]]]
    settings: dict[str, dict[str, Any]]
    outputs: tuple[str, ...]  # the names of the classes
    fingerprint: str  # of the data
    attention: Attention | None

    @property
    def last_history(self) -> list[dict[str, Any]]:
        return next(reversed(self.histories.values()), [])


@dataclass
class Entry:
    """One model at one budget, over all seeds. Scores are of the comparison's metric."""

    name: str
    budget: int | None
    error: str | None = None  # why it has no scores
    params: int | None = None
    input_params: int | None = None
    shape: str = ""
    runs: list[str] = field(default_factory=list)  # folders within the comparison's
    valid_scores: list[float] = field(default_factory=list)  # by seed, as is the next
    scores: list[float] = field(default_factory=list)  # on test
    valid: float | None = None
    mean: float | None = None
    std: float | None = None
    held_out: Scores = field(default_factory=dict)  # the mean on each further split
    is_rule: bool = False  # one of the dataset's simple rules or a baseline, with nothing to train
    leader: bool = False  # the best on validation at this budget
    difference: float | None = None  # from the leader, on test
    interval: tuple[float, float] | None = None  # of that difference, at 95%
    seconds_per_epoch: float | None = None
    seconds: float | None = None  # of training per run, in all stages
    memory_mb: int | None = None

    @property
    def key(self) -> tuple[str, int | None]:
        return self.name, self.budget


@dataclass
class Comparison:
    out: Path
    dataset: str
    level: str
    metric: str
    seeds: list[int]
    models: list[Entry]
    verdict: str  # one sentence per budget
    method: str
    baselines: list[Entry] = field(default_factory=list)  # a constant answer, once per budget
    positive: str | None = None
    folds: int | None = None  # of which each seed tests one
    notes: list[str] = field(default_factory=list)

    def __fspath__(self) -> str:
        return str(self.out)

    @property
    def entries(self) -> list[Entry]:
        """The table's rows: each budget's models, and then its baseline."""
        budgets = [entry.budget for entry in self.models]
        return sorted([*self.models, *self.baselines], key=lambda entry: budgets.index(entry.budget))

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"out": str(self.out)}


@dataclass(frozen=True)
class Tuning:
    out: Path
    config: Path  # the TOML file that --config reads
    metric: str
    valid: float  # the best trial's score
    best: dict[str, Any]  # its values of the tuned settings
    trials: list[dict[str, Any]]  # each one's number, state, valid and settings; the first has the defaults
    positive: str | None = None
    notes: list[str] = field(default_factory=list)

    def __fspath__(self) -> str:
        """So a tuning is accepted as a `config`."""
        return str(self.config)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"out": str(self.out), "config": str(self.config)}
