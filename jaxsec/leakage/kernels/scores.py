"""What a membership score sees of a text, whether it is finished or still being written."""

from collections.abc import Callable
from typing import NamedTuple

import jax


class Features(NamedTuple):
    """Means over each text's tokens. Whichever a score does not use is not computed.

    Attributes:
      fit: `[rows]`, the log-probability of a token under the model.
      contrast: `[rows]`, `fit` less the same under a reference model; 0 without one.
      state: `[rows, width]`, the hidden state from which a token was predicted.
      next_token: `[rows, vocabulary]`, while steering: the log-probabilities of the token to
        come. The means above then include that token, as an expectation.
    """

    fit: jax.Array
    contrast: jax.Array
    state: jax.Array
    next_token: jax.Array | None = None


Score = Callable[[Features], jax.Array]
"""One number a row: higher for a text that is more like a member of the training set."""
