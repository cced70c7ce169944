"""Token sequences of unequal length, as one array."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Tokens = tuple[int, ...]


class Texts(NamedTuple):
    """Row `i` is `tokens[i, :lengths[i]]`. What follows is padding, which no result depends on."""

    tokens: Any  # [rows, width]
    lengths: Any  # [rows]

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], width: int | None = None) -> "Texts":
        """The sequences, padded or cut to `width`: by default that of the longest.

        >>> Texts.of([[5, 6, 7], [8]], 2).lists()
        [(5, 6), (8,)]
        """
        width = width or max(map(len, sequences))
        tokens = np.zeros((len(sequences), width), np.int32)
        for row, sequence in zip(tokens, sequences, strict=True):
            row[: len(sequence)] = sequence[:width]
        return cls(tokens, np.array([min(len(s), width) for s in sequences], np.int32))

    def lists(self) -> list[Tokens]:
        rows = zip(self.tokens.tolist(), self.lengths.tolist(), strict=True)
        return [tuple(tokens[:length]) for tokens, length in rows]

    def predicted(self) -> jax.Array:
        """`[rows, width − 1]`: which tokens after the first are real."""
        return jnp.arange(1, self.tokens.shape[1]) < self.lengths[:, None]
