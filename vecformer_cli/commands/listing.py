from typing import Annotated

import typer

from vecformer_cli import registry
from vecformer_cli.commands.console import note, print_json, stdout
from vecformer_cli.commands.options import AsJson
from vecformer_cli.core import VecformerError, did_you_mean
from vecformer_cli.reports.scores import table

WITH_TASKS = (registry.models, registry.estimators, registry.encoders, registry.readouts, registry.objectives)

Kind = Annotated[str | None, typer.Argument(help=f"One of {', '.join(registry.BY_KIND)}.")]
Check = Annotated[bool, typer.Option("--check", help="Import each one, and report those that are broken.")]


def list_names(kind: Kind = None, check: Check = False, as_json: AsJson = False) -> None:
    """Show the installed models, datasets and other parts. `list models` says what each is and can do."""
    chosen = list(registry.BY_KIND.values()) if kind is None else [_registry_of(kind)]
    in_detail = len(chosen) == 1 and chosen[0] in WITH_TASKS and not as_json
    if as_json:
        print_json({each.kind: each.names() for each in chosen})
    elif in_detail:
        from vecformer_cli.experiments.listing import describe

        stdout.print(table([chosen[0].noun, "tasks", ""], describe(chosen[0]), numbers=False))
        if chosen == [registry.models]:
            note("--model also takes what is no network, such as majority: vecformer list estimators")
    else:
        rows = ([each.kind, ", ".join(each.labels())] for each in chosen)
        stdout.print(table(["kind", "names"], rows, numbers=False))
    faults = [fault for each in chosen for fault in each.faults(importing=check or in_detail)]
    for fault in faults:
        note(fault, "yellow")
    if check and faults:
        raise typer.Exit(2)
    note("Next: vecformer finetune --dataset NAME --model NAME")


def _registry_of(kind: str) -> registry.Registry:
    key, kinds = kind.lower().replace("-", "_"), registry.BY_KIND
    if key not in kinds:
        raise VecformerError(f"Unknown kind '{kind}'.{did_you_mean(key, kinds)} Kinds: {', '.join(kinds)}.")
    return kinds[key]
