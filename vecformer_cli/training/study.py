"""The folder of a comparison: what was asked for, one run per model, budget and seed, and the results."""

from __future__ import annotations

import re
import shlex
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from vecformer_cli.core import VecformerError
from vecformer_cli.models.budget import spell_budget
from vecformer_cli.training import folders, trials
from vecformer_cli.training import run as runs
from vecformer_cli.training.folders import PAGE, STUDY
from vecformer_cli.training.result import Comparison
from vecformer_cli.training.storage import write_json

TUNING_SUFFIX = "-tuning"  # after a run's name: the folder of its trials
RESULTS, CSV, MARKDOWN, LATEX = (f"results.{ending}" for ending in ("json", "csv", "md", "tex"))


class Study(BaseModel):
    format_version: int = folders.FORMAT_VERSION
    models: list[str]
    budgets: list[int | None]
    seeds: int
    layers: list[dict[str, Any]]  # the user's settings, later ones winning
    data_dir: Path | None
    trials: int = 0  # of tuning, for each run
    finished: bool = False
    memory_mb: dict[str, int] = {}  # by run; a resumed comparison cannot measure it again

    @classmethod
    def open(cls, folder: Path) -> Study:
        return folders.open_marked(folder, STUDY, cls, "compare")

    def save(self, folder: Path) -> None:
        write_json(folder / STUDY, self.model_dump(mode="json"))


def run_name(model: str, budget: int | None, seed: int) -> str:
    return folders.label(model, spell_budget(budget) if budget else "", f"seed{seed}")


def resume_command(folder: Path) -> str:
    return f"vecformer compare --resume --out {shlex.quote(str(folder))}"


def newest_unfinished() -> Path:
    return folders.newest_unfinished(STUDY, lambda folder: Study.open(folder).finished)


def discard(folder: Path) -> None:
    """Delete a comparison's results and its own runs. Other runs in the folder stay."""
    with suppress(VecformerError):  # none is here, or nothing says which runs were its own
        study = Study.open(folder)
        for model, budget in product(study.models, study.budgets):
            prefix = run_name(model, budget, 0).removesuffix("0")
            for path in folder.glob(f"{prefix}*"):
                if path.name.removeprefix(prefix).isdecimal():
                    runs.discard(path)
                elif re.fullmatch(rf"\d+{TUNING_SUFFIX}", path.name.removeprefix(prefix)):
                    trials.discard(path)
    for name in (RESULTS, CSV, MARKDOWN, LATEX, PAGE):
        (folder / name).unlink(missing_ok=True)


def read_results(folder: Path) -> Comparison:
    Study.open(folder)
    if not (folder / RESULTS).exists():
        raise VecformerError(
            f"The comparison {folder} is unfinished. Continue it with: {resume_command(folder)}"
        )
    with folders.reading_saved(folder, RESULTS, f"Write it anew with: {resume_command(folder)}"):
        comparison = TypeAdapter(Comparison).validate_json((folder / RESULTS).read_bytes())
    comparison.out = folder  # it may have moved
    return comparison
