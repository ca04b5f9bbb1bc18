from typing import Annotated

import typer

from vecformer_cli import registry
from vecformer_cli.commands import options
from vecformer_cli.commands.console import note, print_json, stdout
from vecformer_cli.core import VecformerError, did_you_mean
from vecformer_cli.reports.scores import table

WITH_TASKS = (registry.models, registry.estimators, registry.encoders, registry.readouts, registry.objectives)


def list_names(
    kind: Annotated[str | None, typer.Argument(help=f"One of {', '.join(registry.BY_KIND)}.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Import each one, and report those that are broken.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show the installed models, datasets and other parts. `list models` adds the tasks of each."""
    chosen = list(registry.BY_KIND.values())
    if kind is not None:
        if (key := kind.lower().replace("-", "_")) not in registry.BY_KIND:
            raise VecformerError(
                f"Unknown kind '{kind}'.{did_you_mean(key, registry.BY_KIND)} "
                f"Kinds: {', '.join(registry.BY_KIND)}."
            )
        chosen = [registry.BY_KIND[key]]
    check_all = check
    if as_json:
        print_json({each.kind: each.names() for each in chosen})
    elif len(chosen) == 1 and chosen[0] in WITH_TASKS:
        from vecformer_cli.experiments.listing import describe

        stdout.print(table([chosen[0].noun, "tasks", ""], describe(chosen[0]), numbers=False))
        check_all = True
    else:
        stdout.print(
            table(
                ["kind", "names"], ([each.kind, ", ".join(each.labels())] for each in chosen), numbers=False
            )
        )
    faults = [fault for each in chosen for fault in each.faults(importing=check_all)]
    for fault in faults:
        note(fault, "yellow")
    if check and faults:
        raise typer.Exit(2)
    note("Next: vecformer finetune --dataset NAME --model NAME")
