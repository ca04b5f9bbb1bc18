"""The settings that tuning varies. The grid of the VecFormer paper's appendix A lies inside."""

from collections import ChainMap
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from vecformer_cli.datasets.base import find_loader
from vecformer_cli.models.budget import SET_BY_BUDGET, WIDTH
from vecformer_cli.settings.resolved import Settings

_OF_THE_DATA = ("run", "dataset", "features", "predictions", "batches")


def search_space(settings: Settings) -> dict[str, BaseDistribution]:
    """Of those that the model has, the ones that the user has not set and that no budget sets."""
    space = {
        "lr": FloatDistribution(2e-4, 2e-2, log=True),
        "weight_decay": FloatDistribution(1e-6, 1e-2, log=True),
        "dropout": FloatDistribution(0, 0.7, step=0.1),
        WIDTH: CategoricalDistribution([64, 128, 256]),
        "layers": IntDistribution(1, 4 if find_loader(settings.run.dataset).level == "node" else 6),
        "codes": CategoricalDistribution([64, 128, 256, 512]),
        "tokens": CategoricalDistribution([16, 32, 64]),
    }
    parts = [options for name, options in settings.sections.items() if name not in _OF_THE_DATA]
    for name, (low, high) in ChainMap(*(dict(options.ranges) for options in parts)).items():
        is_count = isinstance(low, int) and isinstance(high, int)
        space[name] = (
            IntDistribution(int(low), int(high)) if is_count else FloatDistribution(low, high, log=True)
        )
    sized = SET_BY_BUDGET[settings.run.grow] if settings.run.params else ()
    own = {name for options in parts for name, _ in options}
    return {
        name: range_
        for name, range_ in space.items()
        if name in own and name not in sized and not settings.is_given(name)
    }


def tidy(value: Any) -> Any:
    """Three digits, so that the file is readable, and says exactly what was tried."""
    return float(f"{value:.3g}") if isinstance(value, float) else value
