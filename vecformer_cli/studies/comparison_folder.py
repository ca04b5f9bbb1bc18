"""The folder of a comparison: what was asked for, one run per model, budget and seed, and the results."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import product, starmap
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from vecformer_cli.core import VecformerError
from vecformer_cli.files import DRAFT, LOCK, FolderKind, files_under, head
from vecformer_cli.runs import migrations
from vecformer_cli.runs.folder import A_RUN, Run
from vecformer_cli.runs.results import Comparison
from vecformer_cli.settings.budget import spell_budget
from vecformer_cli.studies.tuning_folder import A_TUNING
from vecformer_cli.training import folders
from vecformer_cli.training.folders import A_PAGE, PAGE, STUDY
from vecformer_cli.training.storage import write_json

TUNING_SUFFIX = "-tuning"  # after a run's name: the folder of its trials
RESULTS, CSV, MARKDOWN, LATEX = (f"results.{ending}" for ending in ("json", "csv", "md", "tex"))
OPENINGS = {  # by which each table is told from a user's file of that name
    RESULTS: rb'\{\s+"out": ',
    CSV: rb"dataset,metric,",
    MARKDOWN: rb"# .*\n\n\| .*\n\|---\|--:\|",
    LATEX: rb"% Needs \\usepackage\{booktabs\} and ",
}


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
        return folders.open_marked(folder, A_COMPARISON, cls, "compare")

    def save(self, folder: Path) -> None:
        write_json(folder / STUDY, self.model_dump(mode="json"))

    def earlier_defaults(self, folder: Path) -> dict[str, dict[str, Any]]:
        """By model, those that it began with, if they are no longer today's."""
        if self.format_version > 1:
            return {}
        found = {model: migrations.as_it_was({}) for model in self.models}
        for name, kind in self.parts():
            if kind is A_RUN and (folder / name / folders.MANIFEST).exists():
                settings = Run.open(folder / name).manifest.settings
                found |= {
                    model: migrations.as_it_was(settings)
                    for model in found
                    if model.partition("+")[0] == settings["run"]["model"]
                }
        return found

    def parts(self) -> Iterator[tuple[str, FolderKind]]:
        """The folders inside it, with those of seeds that a resumed comparison left out."""
        given = [layer[key] for layer in self.layers for key in ("seed", "run.seed") if key in layer]
        first = TypeAdapter(int).validate_python(given[-1] if given else 0)
        planned = starmap(run_name, product(self.models, self.budgets, range(first, first + self.seeds)))
        for name in sorted(
            {*planned, *(name for name in self.memory_mb if re.fullmatch(r"[\w.+-]+-seed\d+", name))}
        ):
            yield name, A_RUN
            if self.trials:
                yield name + TUNING_SUFFIX, A_TUNING


def run_name(model: str, budget: int | None, seed: int) -> str:
    return folders.label(model, spell_budget(budget) if budget else "", f"seed{seed}")


def _other_files(folder: Path) -> Iterator[Path]:
    for name, kind in folders.read_versioned(folder, STUDY, Study).parts():
        if not (part := folder / name).is_symlink():
            yield from (*files_under(part / DRAFT), *kind.files(part), part / LOCK)
    yield from (folder / name for name, opening in OPENINGS.items() if re.match(opening, head(folder / name)))
    if A_PAGE.recognises(folder / PAGE):
        yield folder / PAGE


A_COMPARISON = FolderKind("comparison", STUDY, lambda folder: Study.open(folder).finished, _other_files)


def read_results(folder: Path) -> Comparison:
    Study.open(folder)
    resume = folders.resume_command("compare", folder)
    if not (folder / RESULTS).exists():
        raise VecformerError(f"The comparison {folder} is unfinished. Continue it with: {resume}")
    with folders.reading_saved(folder, RESULTS, f"Write it anew with: {resume}"):
        comparison = TypeAdapter(Comparison).validate_json((folder / RESULTS).read_bytes())
    comparison.out = folder  # it may have moved
    return comparison
