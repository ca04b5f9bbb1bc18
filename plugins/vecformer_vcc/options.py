"""The settings of the tests and of the gene graph."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from vecformer_cli.plugin import Options, VecformerError

FDR = 0.05

AnyCase = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
OneOrMore = Annotated[
    list[str],
    BeforeValidator(lambda given: list(map(str, given if isinstance(given, list | tuple) else [given]))),
]


class LabelOptions(Options):
    target_column: str | None = Field(None, min_length=1)
    control: OneOrMore = Field(default_factory=list)
    where: dict[str, OneOrMore] = Field(default_factory=dict)
    pool: bool = False
    layer: str | None = Field(None, min_length=1)
    values: Annotated[Literal["auto", "counts", "log"], AnyCase] = "auto"
    min_cells: int = Field(3, ge=1)
    p_values: Annotated[Literal["calibrated", "normal"], AnyCase] = "calibrated"
    correction: Annotated[Literal["perturbation", "global"], AnyCase] = "perturbation"
    threads: int | None = Field(None, ge=1, le=256)


class ScoreOptions(Options):
    fdr: float = Field(FDR, gt=0, le=1)


class GraphOptions(LabelOptions, ScoreOptions):
    k: int = Field(20, ge=1, le=1000)
    components: int = Field(128, ge=1, le=2048)
    graph_cells: int | None = Field(None, ge=3)


def checked[OptionsT: Options](kind: type[OptionsT], given: Mapping[str, Any]) -> OptionsT:
    try:
        return kind.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        flag = str(fault["loc"][0]).replace("_", "-")
        # In brackets, so that Python's spelling of the flag does not take the value in.
        raise VecformerError(f"Invalid --{flag} ({fault['input']!r}): {fault['msg'].lower()}.") from error
