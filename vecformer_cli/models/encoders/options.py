"""The settings that encoders share."""

from typing import Literal, Self

from pydantic import Field, model_validator

from vecformer_cli.core import Options


class WidthOptions(Options):
    hidden: int = Field(128, ge=1, le=16_384)
    input_dropout: float = Field(0, ge=0, lt=1)


class DepthOptions(WidthOptions):
    layers: int = Field(2, ge=1, le=256)
    dropout: float = Field(0.3, ge=0, lt=1)


class HeadOptions(WidthOptions):
    heads: int = Field(1, ge=1)

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads})")
        return self


class StackOptions(DepthOptions):
    norm: Literal["layer", "batch", "none"] = "layer"
    residual: bool = True
    residual_dropout: bool = True  # whether dropout also acts on the residual path
    self_weight: bool = False  # whether a layer adds a linear map of the node's own vector
    virtual_node: bool = False
