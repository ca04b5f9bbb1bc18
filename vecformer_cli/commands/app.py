"""The `vecformer` program: finds its commands in the registry, and turns faults into one message."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from vecformer_cli import registry
from vecformer_cli.commands.console import NoteHandler, note
from vecformer_cli.core import VecformerError
from vecformer_cli.spelling import IN_SHELL

BAD_INPUT = 2
_FIRST_IN_HELP = (
    "pretrain",
    "finetune",
    "evaluate",
    "predict",
    "embed",
    "suggest",
    "tune",
    "compare",
    "report",
)


class _RegisteredCommands(TyperGroup):
    """Running one command imports no other."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*_FIRST_IN_HELP, *registry.commands.names()]))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        try:
            return _as_command(cmd_name, registry.commands.load(cmd_name))
        except registry.BrokenPluginError as error:
            any_arguments = {"ignore_unknown_options": True, "allow_extra_args": True}
            return _as_command(cmd_name, _failing_with(error), context_settings=any_arguments)


def _as_command(name: str, found: typer.Typer | Callable[..., Any], **options: Any) -> Any:
    """A command is a function, or a Typer of subcommands."""
    parent = typer.Typer()
    try:
        if isinstance(found, typer.Typer):
            parent.add_typer(found, name=name)
        else:
            parent.command(name, **options)(found)
        return typer.main.get_group(parent).commands[name]
    except Exception as error:  # Typer rejects what it cannot parse in several ways
        raise registry.BrokenPluginError(f"The command '{name}' cannot be used: {error}") from error


def _failing_with(error: VecformerError) -> Callable[[], None]:
    def broken() -> None:
        raise error

    broken.__doc__ = f"Broken. {error}".replace("[", r"\[")  # help text is markup
    return broken


def _print_version(asked: bool) -> None:
    if asked:
        print(f"vecformer {version('vecformer')}")
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
]
app = typer.Typer(
    cls=_RegisteredCommands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


@app.callback()
def _root(_: Version = False) -> None:
    """Train and score graph transformers. To try it on the bundled example: vecformer finetune"""


def _team() -> AbstractContextManager[bool]:
    if "TORCHELASTIC_RUN_ID" not in os.environ:  # not under torchrun, so torch need not be imported
        return nullcontext(True)
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # DDP's advice is for its caller, not the user
    from vecformer_cli.training import team

    return team.joined()


def _skip_collection() -> None:
    """Python spends half a second of its exit on torch's modules. But Triton reports all that is left."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        atexit.register(_skip_collection)
        logging.captureWarnings(True)  # a library's may quote the data
        logging.getLogger("py.warnings").addHandler(NoteHandler())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("vecformer_cli")
    logger.handlers, logger.propagate = [NoteHandler()], False
    is_quiet = "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0"
    logger.setLevel(logging.ERROR if is_quiet else logging.INFO)
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")  # PyG's import, on torch 2.14
    in_shell = IN_SHELL.set(True)
    try:
        with _team() as is_first:
            if is_first:
                app(arguments, prog_name="vecformer")
    except (VecformerError, OSError, MemoryError) as error:
        note(f"Error: {str(error) or 'out of memory.'}", "red")
        sys.exit(BAD_INPUT)
    finally:
        IN_SHELL.reset(in_shell)
