from vecformer_cli import experiments
from vecformer_cli.commands.console import print_result
from vecformer_cli.commands.options import TrainingFlags, with_flags
from vecformer_cli.commands.progress import show_progress


@with_flags
def pretrain(flags: TrainingFlags) -> None:
    """Stage 1: learn VecFormer's two codebooks, without labels."""
    with show_progress() as on_epoch:
        result = experiments.pretrain(**flags.arguments(), on_epoch=on_epoch)
    print_result(result, flags.as_json, "vecformer finetune --from {run}")
