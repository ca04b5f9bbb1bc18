"""The settings that name a run's data and model."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from vecformer_cli import registry
from vecformer_cli.core import Options
from vecformer_cli.settings.budget import Grow, parse_budget

FILES = ("nodes", "edges", "features")  # the settings that name a graph's files


def is_path(name: str) -> bool:
    """Whether `--dataset` names a file or folder. A registered name wins over a folder of that name."""
    path = Path(name)
    return name.lower() not in registry.datasets.names() and (
        path.exists() or bool(path.suffix) or path.name != name
    )


class RunOptions(Options):
    dataset: str = Field("citeseer", min_length=1)
    split: str | None = Field(None, min_length=1)
    model: str = "vecformer"
    encoder: str | None = None
    readout: str | None = None
    positive: str | None = None  # of two classes, the one that average precision is of
    seed: int = Field(0, ge=0, lt=2**32)
    split_seed: int | None = Field(None, ge=0, lt=2**32)  # if not the same
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    params: Annotated[
        int | None, BeforeValidator(lambda text: None if text is None else parse_budget(text))
    ] = None
    grow: Grow = "width"
    tuned: bool = True  # whether the model's preset for this dataset is used
    tensorboard: bool = False

    @property
    def data_seed(self) -> int:
        """It draws the split and generated data, where `seed` draws the weights and the batches."""
        return self.seed if self.split_seed is None else self.split_seed

    @field_validator("model", "encoder", "readout", "precision", "grow", mode="before")
    @classmethod
    def _any_letter_case(cls, name: object) -> object:
        return name.lower() if isinstance(name, str) else name

    @field_validator("positive", mode="before")
    @classmethod
    def _any_class(cls, name: object) -> object:
        return None if name is None else str(name)

    @field_validator("dataset", "split", mode="before")
    @classmethod
    def _name_or_absolute_path(cls, name: object, about: Any) -> object:
        """Absolute, so that the run finds it from any folder."""
        if not name or not isinstance(name, str | Path):
            return name
        text = str(name)
        names_a_file = (
            is_path(text)
            if about.field_name == "dataset"
            else text.lower().endswith(".npz") or Path(text).is_file()
        )
        return str(Path(text).expanduser().absolute()) if names_a_file else text.lower()
