"""VecFormer's readout (Zhou et al., 2026, doi:10.1145/3774904.3792453): equations 9-12.

Four departures, each an option. `standardise` gives the encoder's output H zero mean and unit variance
over the nodes before it is quantised. `encoder_skip` adds H to Z; without it everything that the
classifier sees has passed through the quantiser. `structure_codes` feeds the structure codebook each node's
roles and position. `cosine_attention` gives G and the tokens unit length in the scores, and spares what
makes the scores from weight decay; without it the attention ends up even.

`codebooks`, `quantisation` and `token_attention` each take one part away, for ablations.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from vecformer_cli.core import Batch, Output, Stage, Task
from vecformer_cli.datasets import summaries
from vecformer_cli.models.base import Readout, rows_that_fit
from vecformer_cli.models.graphs import Pooling, pool
from vecformer_cli.models.quantiser import Quantisation, Quantiser, Tokens
from vecformer_cli.models.readouts.linear import LinearOptions, LinearReadout
from vecformer_cli.ops.dense import linear, take
from vecformer_cli.ops.sparse import squared_norms
from vecformer_cli.ops.token_attention import token_shares

COSINE_SCALE = 8  # of the scores, in place of 1/√d


def _feature_by_structure(value: object) -> object:
    """`64x32` is 64 for features and 32 for structure; `64` is 64 for each."""
    if not isinstance(value, str | int):
        return value
    if not (sizes := re.fullmatch(r"\s*(\d+)\s*(?:[xX×]\s*(\d+)\s*)?", str(value))):
        raise ValueError("write one size, as 64, or the feature and the structure size, as 64x32")
    return sizes[1], sizes[2] or sizes[1]


_OneOrTwoSizes = BeforeValidator(_feature_by_structure)
CodeCount = Annotated[int, Field(ge=1, le=65_536)]
TokenCount = Annotated[int, Field(ge=1, le=1024)]


class TokenAttentionOptions(LinearOptions):
    codes: Annotated[tuple[CodeCount, CodeCount], _OneOrTwoSizes] = (256, 256)  # m, n
    tokens: Annotated[tuple[TokenCount, TokenCount], _OneOrTwoSizes] = (64, 64)  # Nf, Ns
    temperature: float = Field(1.0, gt=0)
    standardise: bool = True
    encoder_skip: bool = True
    structure_codes: bool = False
    cosine_attention: bool = False
    codebooks: int = Field(2, ge=1, le=2)
    only_codebook: Literal["feature", "structure"] = "feature"  # with `codebooks=1` and `structure_codes`
    quantisation: Quantisation = "soft"
    token_attention: bool = True  # without it, Z is G
    pooling: Pooling = "mean"  # of Z over each graph, in a graph task


class TokenAttention(nn.Module):
    """Cross-attention from the nodes' graph tokens G to the graph token list G_T."""

    def __init__(
        self, width: int, codes: tuple[int, ...], tokens: tuple[int, int], cosine: bool = False
    ) -> None:
        super().__init__()
        self.cosine = cosine
        self.w_f = nn.Parameter(torch.randn(codes[0], tokens[0]) / codes[0] ** 0.5)
        self.w_s = nn.Parameter(torch.randn(codes[-1], tokens[1]) / codes[-1] ** 0.5)
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        for weight in (self.query.weight, self.key.weight) if cosine else ():
            nn.init.eye_(weight)  # a node then starts by attending to the tokens that are like its own

    def _against_tokens(self, g: Tensor, quantiser: Quantiser) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The feature and structure tokens, each node's scores for them, and the weights that fuse them."""
        # Equation 9.
        f_t = self.w_f.T @ quantiser.feature.codebook
        s_t = self.w_s.T @ quantiser.structure.codebook
        # Equation 10: G_T[i, j] = a[i, j] f_t[i] + b[i, j] s_t[j], kept in that factored form.
        a, b = quantiser.fusion.alphas(f_t[:, None], s_t[None])
        tokens = torch.cat([f_t, s_t])
        # Equation 11. W_Q is folded into the keys, which are far fewer than the nodes.
        if not self.cosine:
            return tokens, linear(g, self.key(tokens) @ self.query.weight / g.shape[1] ** 0.5), a, b
        keys = self.key(F.normalize(tokens)) @ self.query.weight * COSINE_SCALE
        return tokens, linear(g, keys) * squared_norms(g).clamp(min=1e-12).rsqrt()[:, None], a, b

    def forward(self, g: Tensor, quantiser: Quantiser) -> Tensor:
        tokens, scores, a, b = self._against_tokens(g, quantiser)
        # Equation 12.
        return linear(token_shares(scores, a, b), self.value(tokens).T) + g

    def weights(self, g: Tensor, quantiser: Quantiser) -> Tensor:
        """nodes × Nf·Ns: the softmax of equation 12, which `forward` never builds."""
        _, scores, a, b = self._against_tokens(g, quantiser)
        u, v = scores.float().split(list(a.shape), 1)
        return (a * u[:, :, None] + b * v[:, None]).flatten(1).softmax(1)


class TokenAttentionReadout(Readout):
    """VecFormer: two codebooks, then attention over the graph tokens made from them."""

    replayable = True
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
        self.attends, codes = options.token_attention, options.codes[: options.codebooks]
        self.quantiser = Quantiser(
            width,
            codes,
            options.temperature,
            options.standardise,
            options.quantisation,
            summaries.WIDTH
            if options.structure_codes and (len(codes) > 1 or options.only_codebook == "structure")
            else 0,
        )
        self.attention = (
            TokenAttention(width, codes, options.tokens, options.cosine_attention) if self.attends else None
        )
        self.classifier = LinearReadout(width, task, options)

    def undecayed(self) -> Iterator[nn.Parameter]:
        """A score is a product of six of these, so its gradient is too weak to withstand decay."""
        if self.options.cosine_attention:
            yield from self.quantiser.parameters()
            yield from self.attention.parameters() if self.attention else ()

    def tokens(self, h: Tensor, batch: Batch, nodes: Tensor | None) -> Tokens:
        """Of `nodes`, whose vectors `h` holds."""
        structure = take(batch.extras["structure"], nodes) if self.quantiser.structure_input else None
        return self.quantiser(h, structure)

    def forward(self, h: Tensor, batch: Batch, rows: Tensor | None) -> Output:
        g = self.tokens(h, batch, rows if self.per_node else None).graph
        z = self.attention(g, self.quantiser) if self.attention else g
        if self.options.encoder_skip:
            z = z + h
        if not self.per_node:
            z = take(pool(z, batch, self.options.pooling), rows)
        return self.classifier(z, batch, rows)

    def attention_weights(self, h: Tensor, batch: Batch, rows: Tensor) -> Tensor:
        assert self.attention
        shown = h[: rows_that_fit(math.prod(self.options.tokens))]
        nodes = rows[: len(shown)] if self.per_node else torch.arange(len(shown), device=h.device)
        return self.attention.weights(self.tokens(shown, batch, nodes).graph, self.quantiser)[:, None]
