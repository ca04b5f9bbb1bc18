"""What the verbs return: the stored results, which also serve as their folder and show in a notebook."""

from typing import Any, Self

from vecformer_cli.experiments.predictor import Predictor
from vecformer_cli.reports import notebook
from vecformer_cli.runs import results


class Result(results.Result, Predictor):
    """A run's scores, and its model."""

    @classmethod
    def of(cls, scores: results.Result, predictor: Predictor) -> Self:
        result = cls(**vars(scores))
        vars(result).update(vars(predictor))
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled, it is the scores alone."""
        return results.Result, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    _repr_html_ = notebook.of_result


class Comparison(results.Comparison):
    _repr_html_ = notebook.of_comparison


class Tuning(results.Tuning):
    _repr_html_ = notebook.of_tuning
