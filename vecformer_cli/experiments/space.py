"""The settings that tuning varies. The grid of the VecFormer paper's appendix A lies inside."""

from collections import ChainMap
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from vecformer_cli.experiments.plan import Plan
from vecformer_cli.models.budget import SET_BY_BUDGET, WIDTH


def search_space(plan: Plan) -> dict[str, BaseDistribution]:
    """Of those that the model has, the ones that the user has not set and that no budget sets."""
    space = {
        "lr": FloatDistribution(2e-4, 2e-2, log=True),
        "weight_decay": FloatDistribution(1e-6, 1e-2, log=True),
        "dropout": FloatDistribution(0, 0.7, step=0.1),
        WIDTH: CategoricalDistribution([64, 128, 256]),
        "layers": IntDistribution(1, 4 if plan.loader.level == "node" else 6),
        "codes": CategoricalDistribution([64, 128, 256, 512]),
        "tokens": CategoricalDistribution([16, 32, 64]),
    }
    parts = [*plan.model_sections(), *plan.objective_options()]
    for name, (low, high) in ChainMap(*(dict(options.ranges) for options in parts)).items():
        is_count = isinstance(low, int) and isinstance(high, int)
        space[name] = (
            IntDistribution(int(low), int(high)) if is_count else FloatDistribution(low, high, log=True)
        )
    sized = SET_BY_BUDGET[plan.run.grow] if plan.run.params else ()
    own = {
        *(name for options in parts for name, _ in options),
        *(("lr", "weight_decay") if plan.stages else ()),
    }
    return {
        name: range_
        for name, range_ in space.items()
        if name in own and name not in sized and not plan.settings.is_set_by_user(name)
    }


def tidy(value: Any) -> Any:
    """Three digits, so that the file is readable, and says exactly what was tried."""
    return float(f"{value:.3g}") if isinstance(value, float) else value
