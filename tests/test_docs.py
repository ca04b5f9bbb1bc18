"""The tutorials run as they are written, and the manual's links and settings are whole."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from conftest import REPOSITORY

from vecformer_cli import registry
from vecformer_cli.core import Stage
from vecformer_cli.datasets.encoding import EncodingOptions
from vecformer_cli.settings.run import RunOptions

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


def follow(cli, tutorial):
    """Returns the names that its Python defined."""
    text, names = (REPOSITORY / f"docs/tutorials/{tutorial}.md").read_text("utf-8"), {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            outcome = cli(*arguments)
            assert (program, outcome.code) == ("vecformer", 0), outcome.stderr
    return names


def test_the_tutorial_on_your_own_graph(cli):
    names = follow(cli, "own-graph")
    assert list(pd.read_csv("predictions.csv")) == ["id", "prediction", "confidence", "p_no", "p_yes"]
    assert names["result"].metrics["test"]["roc_auc"] > 0.85


def test_the_tutorial_on_benchmarks(cli):
    follow(cli, "benchmarks")
    assert "spread" in Path("classifier/report.html").read_text("utf-8")
    assert "Against codes" in Path("by-codes/report.html").read_text("utf-8")


def test_the_tutorial_on_a_gene_screen(cli):
    follow(cli, "gene-screen")
    assert pd.read_csv("genes.csv").query("rank == 1")["feature"].tolist() == ["SOX2", "NANOG"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8")):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                target
            )


def test_every_setting_of_a_run_a_stage_and_a_model_is_in_the_manual():
    parts = [kind.load(name) for kind in (registry.encoders, registry.readouts) for name in kind.names()]
    own = [
        part.options_class
        for part in parts
        if part.__module__.startswith(("vecformer_cli", "vecformer_baselines"))
    ]
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    names = {name for options in (RunOptions, EncodingOptions, Stage, *own) for name in options.model_fields}
    assert not {name for name in names if not re.search(f"`{name}[`=]", manual)}
