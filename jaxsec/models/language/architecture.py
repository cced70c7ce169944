"""The switches of the one decoder, and the parameters that they imply."""

import dataclasses
from typing import Literal, NamedTuple

Shapes = dict[str, dict[str, tuple[int, ...]]]


class Rope(NamedTuple):
    """Rotary position encoding (Su et al. 2021) of each head's leading features.

    Attributes:
      frequencies: radians a token, for each pair of features.
      scale: of the rotated features.
      long_frequencies: for texts that are longer than the context, where they differ.
    """

    frequencies: tuple[float, ...]
    scale: float = 1.0
    long_frequencies: tuple[float, ...] = ()


class Layer(NamedTuple):
    """What can differ between the layers of one model.

    Attributes:
      rope: none where positions are learned or left out.
      window: the most tokens that a token attends to, itself included.
    """

    rope: Rope | None = None
    window: int | None = None


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A decoder's shape.

    Attributes:
      shared_heads: how many heads of keys and values the query heads share.
      tied: whether the output layer is the table of embeddings.
      gated: whether the activation multiplies a second projection.
      norm_before, norm_after: whether each sublayer's input, and its output, is normalised.
      query_key_norm: whether queries and keys are normalised, head by head or across all heads.
      parallel_residual: whether attention and the MLP read the same input.
      score_scale: of attention scores, in place of `head_width ** -0.5`.
      score_cap, logit_cap: the `c` of a soft cap, `c · tanh(x / c)`.
    """

    vocabulary: int
    context: int
    layers: tuple[Layer, ...]
    width: int
    inner_width: int
    heads: int
    shared_heads: int
    head_width: int
    activation: str
    epsilon: float
    tied: bool
    learned_positions: bool = False
    qkv_bias: bool = False
    mix_bias: bool = False
    mlp_bias: bool = False
    gated: bool = True
    rms_norm: bool = True
    norm_before: bool = True
    norm_after: bool = False
    query_key_norm: Literal["each head", "all heads"] | None = None
    parallel_residual: bool = False
    embedding_scale: float = 1.0
    score_scale: float | None = None
    score_cap: float | None = None
    logit_cap: float | None = None

    def outer_shapes(self) -> Shapes:
        """The parameters of each module outside the blocks."""
        shapes = {"tokens": _linear(self.width, self.vocabulary), "norm": self._norm(self.width)}
        if self.learned_positions:
            shapes["places"] = _linear(self.width, self.context)
        if not self.tied:
            shapes["output"] = _linear(self.width, self.vocabulary)
        return shapes

    def block_shapes(self) -> Shapes:
        """The parameters of each module of a block. A gate is the first half of `up`."""
        queries, keys = self.heads * self.head_width, self.shared_heads * self.head_width
        shapes = {
            "qkv": _linear(self.width, queries + 2 * keys, self.qkv_bias),
            "mix": _linear(queries, self.width, self.mix_bias),
            "up": _linear(self.width, (1 + self.gated) * self.inner_width, self.mlp_bias),
            "down": _linear(self.inner_width, self.width, self.mlp_bias),
        }
        norms: dict[str, int] = {}
        if self.norm_before:
            norms |= {"attention_norm": self.width, "mlp_norm": self.width}
        if self.norm_after:
            norms |= {"attention_output_norm": self.width, "mlp_output_norm": self.width}
        if self.query_key_norm == "each head":
            norms |= {"query_norm": self.head_width, "key_norm": self.head_width}
        elif self.query_key_norm:
            norms |= {"query_norm": queries, "key_norm": keys}
        return shapes | {name: self._norm(width) for name, width in norms.items()}

    def _norm(self, width: int) -> dict[str, tuple[int, ...]]:
        return {"scale": (width,)} | ({} if self.rms_norm else {"bias": (width,)})


def _linear(inputs: int, outputs: int, bias: bool = False) -> dict[str, tuple[int, ...]]:
    return {"weight": (outputs, inputs), **({"bias": (outputs,)} if bias else {})}
