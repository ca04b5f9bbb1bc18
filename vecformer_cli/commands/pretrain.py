from vecformer_cli.commands.console import print_result, stderr
from vecformer_cli.commands.options import TrainingFlags, with_flags


@with_flags
def pretrain(flags: TrainingFlags) -> None:
    """Stage 1: learn VecFormer's two codebooks, without labels."""
    from vecformer_cli import experiments
    from vecformer_cli.reports.progress import show_progress

    with show_progress(stderr) as on_epoch:
        result = experiments.pretrain(**flags.arguments(), on_epoch=on_epoch)
    print_result(result, as_json=flags.as_json, next_command="vecformer finetune --from {run}")
