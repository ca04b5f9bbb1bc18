"""The one training loop. Nothing else steps an optimiser."""

import math
import random
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vecformer_cli.core import Batch, Stage, VecformerError
from vecformer_cli.models.base import Part
from vecformer_cli.training import team
from vecformer_cli.training.cuda_graph import Replayed, can_replay
from vecformer_cli.training.machine import Machine
from vecformer_cli.training.objectives.base import Objective

# The score without positions has this weight in choosing an epoch. It moves slowly, so it is seldom taken.
UNPLACED, UNPLACED_WEIGHT, UNPLACED_EVERY = "without_positions", 0.25, 4
Record = dict[str, Any]  # one epoch's line of metrics.jsonl


class NotFiniteError(VecformerError):
    """A loss, a weight or a prediction is NaN or infinite."""


@dataclass(frozen=True)
class Monitor:
    """The validation score that picks the best epoch."""

    name: str
    score: Callable[[], float]
    higher_is_better: bool
    without_positions: Callable[[], float] | None = None  # the score as on a wholly new graph


def reseed(*key: object) -> None:
    """Seed all generators from `key`. With a key per epoch, resuming needs no generator's state."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(zlib.crc32(repr(key).encode()))


def _matches(parameter: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(parameter, pattern) for pattern in patterns)


def is_trainable(parameter: str, stage: Stage) -> bool:
    return _matches(parameter, stage.trainable)


def _by_decay(parameters: Sequence[Tensor], spared: set[int], decay: float) -> list[dict[str, Any]]:
    """The optimiser's groups."""
    groups = defaultdict(list)
    for parameter in parameters:
        groups[0 if id(parameter) in spared else decay].append(parameter)
    return [{"params": members, "weight_decay": rate} for rate, members in groups.items()]


class StageTrainer:
    """Runs one stage. Its whole state is `history` and `state_tensors()`."""

    def __init__(
        self, name: str, stage: Stage, objective: Objective, machine: Machine, monitor: Monitor | None
    ) -> None:
        self.name, self.stage, self.objective = name, stage, objective
        self.machine, self.monitor = machine, monitor
        self.history: list[Record] = []
        self.best_weights: dict[str, Tensor] = {}
        self._moving_average: dict[str, Tensor] = {}
        objective.model.enter(name)
        own = dict(objective.model.named_parameters())
        for setting in ("trainable", "undecayed"):
            for pattern in getattr(stage, setting):
                if not any(fnmatchcase(parameter, pattern) for parameter in own):
                    raise VecformerError(f"{name}.{setting}: '{pattern}' matches none of {', '.join(own)}.")
        spared = {id(parameter) for key, parameter in own.items() if _matches(key, stage.undecayed)}
        spared |= {
            id(each) for part in objective.modules() if isinstance(part, Part) for each in part.undecayed()
        }
        frozen = {id(parameter) for key, parameter in own.items() if not is_trainable(key, stage)}
        self.groups = {
            group: [
                parameter
                for parameter in parameters
                if parameter.requires_grad and id(parameter) not in frozen
            ]
            for group, parameters in objective.parameter_groups().items()
        }
        # A replayed step must read its rate from the device.
        replays = can_replay(objective, machine) and team.size() == 1
        self._rate = torch.tensor(stage.lr, device=machine.device) if replays else None
        self._replayed = Replayed(self._take_step, machine.device) if replays else None
        self.optimisers = {
            group: torch.optim.Adam(
                _by_decay(parameters, spared, stage.weight_decay), stage.lr, fused=True, capturable=replays
            )
            for group, parameters in self.groups.items()
        }
        self._across_team: dict[str, Callable[[Tensor], Tensor]] = {}

    def epochs(self, batches: Callable[[], Iterable[Batch]], seed: int) -> Iterator[Record]:
        """Train to the end, pausing after each epoch. The model is left with the best weights."""
        if team.place()[1] > 1:
            self._across_team = {
                group: team.averaging(parameters) for group, parameters in self.groups.items()
            }
        while not self.stage.is_over(self.history):
            epoch = len(self.history) + 1
            reseed(seed, self.name, epoch)
            self._set_rate(epoch)
            start = time.perf_counter()
            record: Record = {"stage": self.name, "epoch": epoch, **self._train(batches())}
            record["seconds"] = time.perf_counter() - start
            self._check_finite(record["loss"])
            with self._averaged_weights(epoch):
                self.history.append(record | self._validate(epoch))
            yield self.history[-1]
        self.objective.model.load_state_dict(self.best_weights or self._moving_average, strict=False)

    @contextmanager
    def _averaged_weights(self, epoch: int) -> Iterator[None]:
        """Update the moving average, and put it in the model for a while."""
        if not self.stage.averaging:
            yield
            return
        model = self.objective.model
        current = {name: value.detach().clone() for name, value in model.named_parameters()}
        kept = min(self.stage.averaging, (epoch - 1) / (epoch + 2))  # the first weights are soon forgotten
        self._moving_average = {
            name: value.lerp(self._moving_average.get(name, value), kept) for name, value in current.items()
        }
        model.load_state_dict(self._moving_average, strict=False)
        yield
        model.load_state_dict(current, strict=False)

    def _set_rate(self, epoch: int) -> None:
        cosine = (1 + math.cos(math.pi * (epoch - 1) / self.stage.epochs)) / 2
        rate = self.stage.lr * (cosine if self.stage.schedule == "cosine" else 1)
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = rate if self._rate is None else self._rate.fill_(rate)

    def _train(self, batches: Iterable[Batch]) -> dict[str, float]:
        self.objective.train()
        logged = defaultdict(list)
        for batch in batches:
            for name, value in (self._replayed or self._take_step)(batch).items():
                logged[name].append(value)
        # The epoch's first wait for the device.
        figures = torch.stack([torch.stack(values).float().mean() for values in logged.values()])
        means = dict(zip(logged, figures.tolist(), strict=True))
        return team.agree_on(self.objective, means) if self._across_team else means

    def _take_step(self, batch: Batch) -> dict[str, Tensor]:
        losses, logged = self.objective(batch), {}
        while step := self._next_loss(losses):
            group, loss = step
            self.optimisers[group].zero_grad()
            (self._across_team[group](loss) if self._across_team else loss).backward(
                inputs=self.groups[group]
            )
            self.optimisers[group].step()
            logged["loss" if group == next(iter(self.groups)) else f"{group}_loss"] = loss.detach()
        logged |= self.objective.logged
        self.objective.logged.clear()
        return logged

    def _next_loss(self, losses: Iterator[tuple[str, Tensor]]) -> tuple[str, Tensor] | None:
        with self.machine.forward_pass():
            return next(losses, None)

    @torch.no_grad()
    def _check_finite(self, loss: float) -> None:
        weights = torch.stack([parameter.sum() for parameter in self.objective.parameters()])
        if not (math.isfinite(loss) and weights.isfinite().all()):
            raise NotFiniteError("The loss or the weights are NaN or infinite.")

    def _validate(self, epoch: int) -> Record:
        if self.monitor is None:
            return {"best_epoch": epoch}
        key = f"valid_{self.monitor.name}"
        record: Record = {key: self._shared(self.monitor.score)}
        if unplaced := self.monitor.without_positions:
            record[UNPLACED] = (
                self.history[-1][UNPLACED] if (epoch - 1) % UNPLACED_EVERY else self._shared(unplaced)
            )
        if self.history:
            best = self.history[self.history[-1]["best_epoch"] - 1]
            gain = (
                record[key] - best[key] + UNPLACED_WEIGHT * (record.get(UNPLACED, 0) - best.get(UNPLACED, 0))
            )
            if (gain if self.monitor.higher_is_better else -gain) <= 0:
                return record | {"best_epoch": best["epoch"]}
        self.best_weights = {name: value.clone() for name, value in self.objective.model.state_dict().items()}
        return record | {"best_epoch": epoch}

    def _shared(self, score: Callable[[], float]) -> float:
        """Only the first process validates."""
        value = 0.0 if team.place()[0] else score()
        return team.from_first(value) if self._across_team else value

    def state_tensors(self) -> dict[str, Tensor]:
        tensors = {f"objective/{name}": value for name, value in self.objective.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best_weights.items()}
        tensors |= {f"average/{name}": value for name, value in self._moving_average.items()}
        for group, optimiser in self.optimisers.items():
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser/{group}/{index}/{name}": value for name, value in state.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor], history: list[Record]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {
                key.removeprefix(prefix): value.to(self.machine.device)
                for key, value in tensors.items()
                if key.startswith(prefix)
            }

        self.history, self.best_weights, self._moving_average = history, under("best/"), under("average/")
        self.objective.load_state_dict(under("objective/"))
        for group, optimiser in self.optimisers.items():
            states: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in under(f"optimiser/{group}/").items():
                index, name = key.split("/")
                states[int(index)][name] = value
            optimiser.load_state_dict({**optimiser.state_dict(), "state": states})
