"""What the leakage audit knows of a language model."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.numerics import PyTree


def _hidden_as_logits(params: PyTree, hidden: jax.Array) -> jax.Array:
    return hidden


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["params"],
    meta_fields=[
        "start",
        "step",
        "head",
        "read",
        "initialize",
        "prepare",
        "context",
        "read_prefix",
        "read_after",
        "rate",
    ],
)
@dataclasses.dataclass(frozen=True)
class Network:
    """A causal model as pure functions. It is a pytree whose leaves are its parameters.

    Attributes:
      params: passed to each function.
      start: `(params, rows, length) -> state`, for texts of up to `length` tokens. The state is
        any pytree whose leaves have the rows on their first axis.
      step: `(params, state, tokens[rows], position) -> (state, hidden[rows, width])`. All rows are
        at the same position, which counts from 0.
      head: `(params, hidden[rows, width]) -> logits[rows, vocabulary]`. Leave it out if `step`
        returns logits.
      read: `(params, tokens[rows, length]) -> hidden[rows, length, width]`, where whole texts can
        be read faster than by steps.
      initialize: `key -> params`, for surrogates that are trained from scratch.
      prepare: `params -> params`, in the form that makes gradients of the state fastest.
      context: the most tokens that the model can take.
      read_prefix: `(params, tokens[length]) -> prefix`, the state of a prefix that many texts
        share. `tokens` may be padded at its end. Give it together with `read_after`.
      read_after: `(params, prefix, prefix_length, tokens[rows, length], offsets) ->
        hidden[rows, length, width]`, as if each text followed the first `prefix_length` tokens of
        the prefix. `prefix_length` may be traced, and is 0 where `prefix` is `None`.
        `offsets[rows, length]` is each token's index within its own text, so a row may hold
        several texts end to end, which do not see each other. With `None`, a row is one text.
      rate: `(params, hidden[rows, width], tokens[rows]) -> (log_prob, standardized, greedy)`,
        where that needs less time and memory than all the logits of `head`. Each is `[rows]`: the
        token's log-probability; that less its expectation under the model, in standard
        deviations; and whether the token is the likeliest.
    """

    params: PyTree
    start: Callable[[PyTree, int, int], PyTree]
    step: Callable[[PyTree, PyTree, jax.Array, jax.Array], tuple[PyTree, jax.Array]]
    head: Callable[[PyTree, jax.Array], jax.Array] = _hidden_as_logits
    read: Callable[[PyTree, jax.Array], jax.Array] | None = None
    initialize: Callable[[jax.Array], PyTree] | None = None
    prepare: Callable[[PyTree], PyTree] | None = None
    context: int | None = None
    read_prefix: Callable[[PyTree, jax.Array], PyTree] | None = None
    read_after: Callable[[PyTree, PyTree, ArrayLike, jax.Array, Any], jax.Array] | None = None
    rate: Callable[[PyTree, jax.Array, jax.Array], tuple[jax.Array, ...]] | None = None

    def with_params(self, params: PyTree) -> "Network":
        return dataclasses.replace(self, params=params)

    def for_steering(self) -> "Network":
        """The same model, prepared once so that each call of `steer` need not do it."""
        return self.with_params(self.prepare(self.params)) if self.prepare else self

    def hidden_states(self, tokens: jax.Array) -> jax.Array:
        """`[rows, length, width]`: the hidden state after each token."""
        if self.read:
            return self.read(self.params, tokens)
        _, hidden = jax.lax.scan(
            lambda state, column: self.step(self.params, state, *column),
            self.start(self.params, *tokens.shape),
            (tokens.T, jnp.arange(tokens.shape[1])),
        )
        return hidden.swapaxes(0, 1)

    def sizes(self) -> tuple[int, int]:
        """The width of the hidden state, and the size of the vocabulary."""

        def first_step(params: PyTree) -> tuple[jax.Array, jax.Array]:
            token = jnp.zeros(1, jnp.int32)
            _, hidden = self.step(params, self.start(params, 1, 1), token, token[0])
            return hidden, self.head(params, hidden)

        hidden, logits = jax.eval_shape(first_step, self.params)
        return hidden.shape[1], logits.shape[1]


class Tokenizer(Protocol):
    """Turns text into token ids and back, adding no token of its own."""

    @property
    def start_token(self) -> int | None: ...

    @property
    def end_tokens(self) -> tuple[int, ...]: ...

    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]: ...


class ChatTemplate(Protocol):
    """Turns a conversation into the text that the model reads, special tokens included."""

    def __call__(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = False,
        **variables: Any,
    ) -> str: ...


class LanguageModel(NamedTuple):
    """A network with its tokenizer.

    Attributes:
      name: for the report.
      chat: its chat template, if it has one.
      base: for an adapter, the same network without it.
      revision: the commit that a hub gave.
    """

    network: Network
    tokenizer: Tokenizer
    name: str = "your model"
    chat: ChatTemplate | None = None
    base: "LanguageModel | None" = None
    revision: str | None = None
