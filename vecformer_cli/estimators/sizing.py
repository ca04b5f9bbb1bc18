"""`--params`: sets a network's width or depth so that it meets a parameter budget."""

from vecformer_cli.core import Task, VecformerError, Widths
from vecformer_cli.estimators.architecture import build_model, model_options, name_of
from vecformer_cli.models.base import count_parameters
from vecformer_cli.models.budget import DEPTHS, FEEDFORWARD, TOLERANCE, WIDTH, Shape, nearest_shape
from vecformer_cli.settings.budget import spell_budget
from vecformer_cli.settings.resolved import Settings


def _depth_key(settings: Settings) -> str:
    return next((key for key in DEPTHS if key in model_options(settings)), DEPTHS[0])


def describe_shape(settings: Settings) -> str:
    """Width × layers, with a readout's attention layers after a plus."""
    options = model_options(settings)
    depth = "+".join(str(options[key]) for key in DEPTHS if key in options)
    return "×".join(filter(None, (str(options.get(WIDTH, "")), depth)))


def require_free_size(settings: Settings) -> Settings:
    run = settings.run
    if run.grow != "width" and settings.is_given("grow") and not run.params:
        raise VecformerError("--grow says how --params is met. Give a --params, or leave out --grow.")
    key = {"width": WIDTH, "depth": _depth_key(settings)}.get(run.grow)  # `both` starts from the user's
    if key and run.params and settings.is_given(key):
        raise VecformerError(f"--params sets '{key}' itself. Leave one of them out, or change --grow.")
    return settings


def size_to_budget(settings: Settings, features: Widths, task: Task) -> Settings:
    if not (budget := require_free_size(settings).run.params):
        return settings
    grow, depth_key, options, faults = settings.run.grow, _depth_key(settings), model_options(settings), []

    def shaped(shape: Shape, **more: float) -> Settings:
        return settings.with_values({WIDTH: shape.width, depth_key: shape.depth, **more})

    def count(shape: Shape, **more: float) -> int | None:
        try:
            return count_parameters(build_model(shaped(shape, **more), features, task))
        except VecformerError as error:
            faults.append(error)
            return None

    shape, trimmed = (
        nearest_shape(count, Shape(options.get(WIDTH, 1), options.get(depth_key, 1)), budget, grow),
        {},
    )
    if (nearest := count(shape)) is None:  # no shape is valid, whatever the budget
        raise faults[0]
    may_trim = grow != "depth" and FEEDFORWARD in options and not settings.is_given(FEEDFORWARD)
    if may_trim and abs(nearest - budget) > TOLERANCE * budget:
        # Attention heads make a width's steps coarse. The count is linear in the feed-forward ratio.
        change = (budget - nearest) / ((count(shape, feedforward=options[FEEDFORWARD] + 1) or 0) - nearest)
        trimmed = {FEEDFORWARD: round(max(options[FEEDFORWARD] + min(change, 1), 1), 3)}
        nearest = count(shape, **trimmed) or 0
    if abs(nearest - budget) > TOLERANCE * budget:
        raise VecformerError(
            f"{name_of(settings)} cannot come within {TOLERANCE:.0%} of {spell_budget(budget)} parameters "
            f"with --grow {grow}. The nearest it can is {nearest:,}, at {describe_shape(shaped(shape))}. "
            "Change --params or --grow."
        )
    return shaped(shape, **trimmed)


def count_input_parameters(settings: Settings, features: Widths, task: Task) -> int:
    """The weights that read the node features: what one more feature would add, times the features."""
    wider = features._replace(node=features.node + 1)
    counts = [count_parameters(build_model(settings, widths, task)) for widths in (features, wider)]
    return (counts[1] - counts[0]) * features.node
