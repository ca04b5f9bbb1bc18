"""`--params`: sets a plan's width or depth so that its model meets a parameter budget."""

from vecformer_cli.core import Task, VecformerError, Widths
from vecformer_cli.experiments.plan import Plan
from vecformer_cli.models.base import count_parameters
from vecformer_cli.models.budget import (
    DEPTHS,
    FEEDFORWARD,
    TOLERANCE,
    WIDTH,
    Shape,
    nearest_shape,
    spell_budget,
)


def _depth_key(plan: Plan) -> str:
    return next((key for key in DEPTHS if key in plan.model_options()), DEPTHS[0])


def describe_shape(plan: Plan) -> str:
    """Width × layers, with a readout's attention layers after a plus."""
    options = plan.model_options()
    depth = "+".join(str(options[key]) for key in DEPTHS if key in options)
    return "×".join(filter(None, (str(options.get(WIDTH, "")), depth)))


def require_free_size(plan: Plan) -> None:
    if plan.settings.is_set_by_user("grow") and plan.run.grow != "width" and not plan.run.params:
        raise VecformerError("--grow says how --params is met. Give a --params, or leave out --grow.")
    key = {"width": WIDTH, "depth": _depth_key(plan)}.get(plan.run.grow)  # `both` starts from the user's
    if key and plan.run.params and plan.settings.is_set_by_user(key):
        raise VecformerError(f"--params sets '{key}' itself. Leave one of them out, or change --grow.")


def size_to_budget(plan: Plan, features: Widths, task: Task) -> None:
    budget, grow, depth_key = plan.run.params, plan.run.grow, _depth_key(plan)
    assert budget is not None
    faults = []

    def count(shape: Shape) -> int | None:
        try:
            plan.resize({WIDTH: shape.width, depth_key: shape.depth})
            return count_parameters(plan.build_model(features, task))
        except VecformerError as error:
            faults.append(error)
            return None

    options = plan.model_options()
    nearest = count(
        nearest_shape(count, Shape(options.get(WIDTH, 1), options.get(depth_key, 1)), budget, grow)
    )
    if nearest is None:  # no shape is valid, for a reason that has nothing to do with the budget
        raise faults[0]
    may_trim = grow != "depth" and FEEDFORWARD in options and not plan.settings.is_set_by_user(FEEDFORWARD)
    if may_trim and abs(nearest - budget) > TOLERANCE * budget:
        nearest = _trim_feedforward(plan, features, task, budget - nearest)
    if abs(nearest - budget) > TOLERANCE * budget:
        raise VecformerError(
            f"{plan.model_name} cannot come within {TOLERANCE:.0%} of {spell_budget(budget)} parameters with "
            f"--grow {grow}. The nearest it can is {nearest:,}, at {describe_shape(plan)}. "
            "Change --params or --grow."
        )


def _trim_feedforward(plan: Plan, features: Widths, task: Task, missing: int) -> int:
    """Attention heads make a width's steps coarse. The count is linear in the feed-forward ratio."""

    def count(ratio: float) -> int:
        plan.resize({FEEDFORWARD: ratio})
        return count_parameters(plan.build_model(features, task))

    ratio = plan.model_options()[FEEDFORWARD]
    change = missing / (count(ratio + 1) - count(ratio))
    return count(round(max(ratio + min(change, 1), 1), 3))


def count_input_parameters(plan: Plan, features: Widths, task: Task) -> int:
    """The weights that read the node features: what one more feature would add, times the features."""
    wider = features._replace(node=features.node + 1)
    counts = [count_parameters(plan.build_model(widths, task)) for widths in (features, wider)]
    return (counts[1] - counts[0]) * features.node
