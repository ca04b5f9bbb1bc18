"""Users' text stays text in a terminal, a log and a suggested command, in any encoding."""

import io
import logging
import os
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from conftest import generated_arrays
from hypothesis import given
from hypothesis import strategies as st

from vecformer_cli import experiments
from vecformer_cli.commands.app import main
from vecformer_cli.core import VecformerError, one_line, plugin_log, shell_word

CODES = "\x1b[2J\x9b\r\u202e"
SPELT = r"\x1b[2J\x9b\r\u202e"
TINY = ("--model", "mlp", "--hidden", 4, "--epochs", 1)


def save_with_class(name, path):
    arrays = generated_arrays(classes=2)
    np.savez(path, **arrays | {"node_labels": np.array(["a", name])[arrays["node_labels"]]})


def test_names_of_classes_and_files_send_no_code(cli):
    save_with_class(f"z{CODES}z", data := f"g{CODES}.npz")
    for arguments in (
        ("finetune", "--dataset", data, *TINY, "--out", run := f"r{CODES}"),
        ("evaluate", run),
        ("predict", run, "--out", f"p{CODES}.csv"),
        ("evaluate", f"missing{CODES}"),
    ):
        _, *streams = cli(*arguments)
        assert r"\x1b[2J" in "".join(streams) and not set("\x1b\x9b\r\u202e") & set("".join(streams))


def test_python_gets_the_same_in_its_log_and_its_errors(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("vecformer_cli"), "propagate", True)
    plugin_log("mine").warning("100%% of '%s'", CODES)
    logging.getLogger("another").warning("%s", CODES)
    assert (caplog.messages[0], caplog.messages[-1]) == (f"100% of '{SPELT}'", CODES)
    with pytest.raises(VecformerError) as error:
        experiments.evaluate(CODES)
    assert SPELT in str(error.value)


@given(st.text())
def test_a_name_keeps_no_control_code(text):
    assert "Cc" not in map(unicodedata.category, one_line(text))
    assert one_line(text) == text or not text.isprintable()


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@given(st.text(st.sampled_from("a '\"\\$`!*;\n\t\x1b\x9bé\udcff")))
def test_the_shell_reads_a_suggested_word_back(text):
    word = shell_word(text)
    assert word.isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {word}"]) == os.fsencode(text)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_streams_that_cannot_encode_a_name(cli, monkeypatch, encoding):
    save_with_class("żółw", "żółw.npz")
    for arguments, says in (
        (("finetune", "--dataset", "żółw.npz", *TINY), r"\u017c"),
        (("finetune", "--help"), "--epochs"),
    ):
        stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "stderr", stream)
            main(list(map(str, arguments)))
        assert stop.value.code == 0 and says in stream.buffer.getvalue().decode(encoding)
