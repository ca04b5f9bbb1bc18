"""An error names a setting as its caller spelt it."""

import ast
import re

import pytest
from conftest import REPOSITORY
from hypothesis import given
from hypothesis import strategies as st

import vecformer
from vecformer_cli.core import shell_word
from vecformer_cli.spelling import for_caller


@pytest.mark.parametrize(
    ("flags", "keywords", "in_shell", "in_python"),
    [
        (("--lr", -1), {"lr": -1}, "Invalid --lr '-1.0'", "Invalid lr '-1'"),
        (("--batch-size", 0), {"batch_size": 0}, "Invalid --batch-size", "Invalid batch_size"),
        (("--set", "pretrain.lr=0"), {"pretrain": {"lr": 0}}, "Invalid pretrain.lr", "Invalid pretrain.lr"),
        (
            ("--force",),
            {"force": True},
            "Give an --out, or leave out --force",
            "Give an `out`, or leave out force=True",
        ),
        (("--split", "1-fold"), {"split": "1-fold"}, "--split 1-fold needs", "split='1-fold' needs"),
    ],
)
def test_the_same_fault_through_both_doors(cli, graph, flags, keywords, in_shell, in_python):
    assert in_shell in cli.error("finetune", "--dataset", graph, *flags)
    with pytest.raises(vecformer.VecformerError, match=re.escape(in_python)):
        vecformer.finetune(dataset=graph, **keywords)


@given(st.text(st.characters(categories=("L", "N", "P", "S", "Zs")), min_size=1).map("/".__add__))
def test_a_suggested_command_becomes_a_call_with_the_same_path(path):
    path += "x"
    message = for_caller(f"Continue with: vecformer finetune --resume --out {shell_word(path)}")
    assert message == f"Continue with: vecformer.finetune(resume=True, out={path!r})"


def test_no_message_reads_a_word_of_its_sentence_as_a_flags_value():
    """Messages are written for the shell. These are all the bare words that they give as values."""
    values = set()
    for file in (*REPOSITORY.glob("vecformer_cli/**/*.py"), *REPOSITORY.glob("plugins/vecformer_*/**/*.py")):
        tree = ast.parse(file.read_text("utf-8"))
        docs = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
        for node in ast.walk(tree) if "commands" not in file.stem + file.parent.name else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docs:
                values |= set(re.findall(r"\w='([a-z]+)'", for_caller(re.sub(r"--set \S+", "", node.value))))
    assert values == {
        *("partitions", "sampled", "whole", "gcn", "vecformer", "normal", "degree", "log", "weight"),
        *("classification", "regression"),
    }
