"""VecFormer's readout (Zhou et al., 2026, doi:10.1145/3774904.3792453): equations 9-12.

Two departures, each an option. `standardise` gives the encoder's output H zero mean and unit variance
over the nodes before it is quantised. `encoder_skip` adds H to Z; without it everything that the
classifier sees has passed through the quantiser.
"""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from vecformer_cli.core import Batch, Output, Stage, Task
from vecformer_cli.models.base import Readout
from vecformer_cli.models.encoders.stack import take
from vecformer_cli.models.graphs import Pooling, pool
from vecformer_cli.models.quantiser import Quantiser
from vecformer_cli.models.readouts.linear import LinearOptions, LinearReadout
from vecformer_cli.ops.dense import linear
from vecformer_cli.ops.token_attention import token_shares


def _feature_by_structure(value: object) -> object:
    """`64x32` is 64 for features and 32 for structure; `64` is 64 for each."""
    if not isinstance(value, str | int):
        return value
    if not (sizes := re.fullmatch(r"\s*(\d+)\s*(?:[xX×]\s*(\d+)\s*)?", str(value))):
        raise ValueError("write one size, as 64, or the feature and the structure size, as 64x32")
    return sizes[1], sizes[2] or sizes[1]


CodeCount = Annotated[int, Field(ge=1, le=65_536)]
TokenCount = Annotated[int, Field(ge=1, le=1024)]


class TokenAttentionOptions(LinearOptions):
    codes: Annotated[tuple[CodeCount, CodeCount], BeforeValidator(_feature_by_structure)] = (256, 256)  # m, n
    tokens: Annotated[tuple[TokenCount, TokenCount], BeforeValidator(_feature_by_structure)] = (
        64,
        64,
    )  # Nf, Ns
    temperature: float = Field(1.0, gt=0)
    standardise: bool = True
    encoder_skip: bool = True
    pooling: Pooling = "mean"  # of Z over each graph, in a graph task


class TokenAttention(nn.Module):
    """Cross-attention from the nodes' graph tokens G to the graph token list G_T."""

    def __init__(self, width: int, codes: tuple[int, int], tokens: tuple[int, int]) -> None:
        super().__init__()
        self.w_f = nn.Parameter(torch.randn(codes[0], tokens[0]) / codes[0] ** 0.5)
        self.w_s = nn.Parameter(torch.randn(codes[1], tokens[1]) / codes[1] ** 0.5)
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))

    def forward(self, g: Tensor, quantiser: Quantiser) -> Tensor:
        # Equation 9.
        f_t = self.w_f.T @ quantiser.feature.codebook
        s_t = self.w_s.T @ quantiser.structure.codebook
        # Equation 10: G_T[i, j] = a[i, j] f_t[i] + b[i, j] s_t[j], kept in that factored form.
        a, b = quantiser.fusion.alphas(f_t[:, None], s_t[None])
        tokens = torch.cat([f_t, s_t])
        # Equation 11. W_Q is folded into the keys, which are far fewer than the nodes.
        keys = self.key(tokens) @ self.query.weight / g.shape[1] ** 0.5
        # Equation 12.
        return linear(token_shares(linear(g, keys), a, b), self.value(tokens).T) + g


class TokenAttentionReadout(Readout):
    """VecFormer: two codebooks, then attention over the graph tokens made from them."""

    options_class = TokenAttentionOptions
    levels = frozenset({"node", "graph"})
    stages: ClassVar[Mapping[str, Stage]] = {
        "pretrain": Stage(
            objective="reconstruction",
            trainable=("encoder.*", "readout.quantiser.*"),
            epochs=100,
            monitor="none",
            weight_decay=0,
        ),
        "finetune": Stage(),
    }

    def __init__(self, width: int, task: Task, options: TokenAttentionOptions) -> None:
        super().__init__()
        self.options, self.per_node = options, task.level == "node"
        self.quantiser = Quantiser(width, options.codes, options.temperature, options.standardise)
        self.attention = TokenAttention(width, options.codes, options.tokens)
        self.classifier = LinearReadout(width, task, options)

    def forward(self, h: Tensor, batch: Batch, rows: Tensor | None) -> Output:
        z = self.attention(self.quantiser(h).graph, self.quantiser)
        if self.options.encoder_skip:
            z = z + h
        if not self.per_node:
            z = take(pool(z, batch, self.options.pooling), rows)
        return self.classifier(z, batch, rows)
