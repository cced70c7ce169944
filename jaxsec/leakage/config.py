"""The settings of a leakage audit."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, get_args

from jaxsec.core.language import LanguageModel
from jaxsec.errors import InputError
from jaxsec.leakage.kernels.scores import Score

SurrogateStart = Literal["base", "target", "scratch"]

_LIMITS = {
    "candidates": (1, 100_000),
    "max_tokens": (1, 4096),
    "beams": (1, 64),
    "ngram": (1, 12),
    "surrogates": (0, 64),
    "steering_steps": (1, 100),
    "batch_size": (1, 4096),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """How hard to search, and with what.

    Attributes:
      candidates: the length of the ranked list that is kept. The search grows with it.
      max_tokens: the limit on a text's tokens after its prompt.
      base: the model that the audited one was fine-tuned from, to contrast it with.
      effort: scales the number of prompts, and so the time.
      beams: how many texts the beam search keeps for each prompt. None is 8, or 4 for a model of
        over 20 million parameters.
      ngram: the length of the prompts that come from the auxiliary text.
      prompts: your own, to search from alone: in place of N-grams and the model's openings.
      temperature: of sampling.
      surrogates: how many are trained for the membership classifiers. 0 leaves those out.
      surrogate_start: their first weights. None is `base` if there is one, and else `target`.
      steering_steps, step_size: as in `steer`.
      score: your own `Score`, to steer by as well.
      batch_size: the most texts that are decoded at once. Fewer are, if they would fill memory.
      show_text: put the best candidates in the report, which otherwise holds no recovered text.
    """

    candidates: int = 512
    max_tokens: int = 32
    base: LanguageModel | None = None
    effort: float = 1.0
    beams: int | None = None
    ngram: int = 2
    prompts: Sequence[str] = ()
    temperature: float = 0.4
    surrogates: int = 1
    surrogate_start: SurrogateStart | None = None
    steering_steps: int = 3
    step_size: float = 0.001
    score: Score | None = None
    batch_size: int = 128
    show_text: bool = False

    def __post_init__(self) -> None:
        for name, (least, most) in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not (least <= value <= most and value == int(value)):
                raise InputError(f"{name} is {value}; give a whole number, {least} to {most:,}.")
        for name in ("effort", "temperature"):
            if not 0 < getattr(self, name) <= 100:
                raise InputError(f"{name} is {getattr(self, name)}; give above 0, and up to 100.")
        if isinstance(self.prompts, str):
            raise InputError("prompts is one string; give a list of them.")
        if not 0 <= self.step_size < math.inf:
            raise InputError(f"step_size is {self.step_size}; give a finite number, 0 or more.")
        if self.surrogate_start not in (None, *get_args(SurrogateStart)):
            raise InputError(
                f"surrogate_start is {self.surrogate_start!r}; choose base, target or scratch."
            )
