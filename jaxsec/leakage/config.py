"""The settings of a leakage audit."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from jaxsec import settings
from jaxsec.errors import InputError
from jaxsec.settings import NOT_NEGATIVE, Range, count, setting

if TYPE_CHECKING:
    from jaxsec.core.language import LanguageModel
    from jaxsec.leakage.kernels.scores import Score

SECRETS = {
    "email": r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+",
    "number": r"(?<!\d)(?<!\d-)(?!\d{4}-\d\d-\d\d(?!\d))\d(?:[ -]?\d){5,}",
}
"""The ready-made patterns. A number has six digits or more, and is not a date."""

_OWNER = "the owner's audit, which needs --training-text"
_SEARCH = "the blind search, which needs --auxiliary"
_SCALE = Range(0, 100, above=True)
_OF_THE_OWNER = ("secrets", "window")
_OF_BOTH = ("base", "show_text")


@dataclasses.dataclass(frozen=True)
class Config:
    """What to look for, and how hard to search. `jaxsec leakage --help` explains each setting.

    Attributes:
      base: the model that the audited one was fine-tuned from, as the reference. An adapter's own
        base is used without it.
      score: your own `Score`, to steer by as well.
    """

    candidates: int = setting(
        512,
        "the length of the ranked list that is kept; the search grows with it",
        count(1, 10**5),
        group=_SEARCH,
    )
    max_tokens: int = setting(
        32, "the limit on a text's tokens after its prompt", count(1, 4096), group=_SEARCH
    )
    base: "LanguageModel | None" = None
    effort: float = setting(
        1.0, "scales the number of prompts, and so the time", _SCALE, group=_SEARCH
    )
    beams: int | None = setting(
        None,
        "for each prompt (default: 8, or 4 above 20 million parameters)",
        count(1, 64),
        group=_SEARCH,
    )
    ngram: int = setting(
        2, "the length of the prompts from the auxiliary text", count(1, 12), group=_SEARCH
    )
    prompts: Sequence[str] = setting(
        (),
        "search from this alone, in place of N-grams and openings; may be repeated",
        flag="prompt",
        metavar="TEXT",
        repeated=True,
        group=_SEARCH,
    )
    temperature: float = setting(0.4, "of sampling", _SCALE, group=_SEARCH)
    surrogates: int = setting(
        1,
        "how many shadow models teach the membership classifiers; 0 for none",
        count(0, 64),
        group=_SEARCH,
    )
    surrogate_start: str | None = setting(
        None,
        "the shadow models' first weights (default: the base if there is one, else the target)",
        ("base", "target", "scratch"),
        group=_SEARCH,
    )
    steering_steps: int = setting(
        3, "how often the state moves for each token", count(1, 100), group=_SEARCH
    )
    step_size: float = setting(
        0.001, "how far each entry of the state moves", NOT_NEGATIVE, group=_SEARCH
    )
    score: "Score | None" = None
    batch_size: int | None = setting(
        None,
        "the most texts to decode at once (default: 128 on a CPU, else 1024)",
        count(1, 4096),
        group=_SEARCH,
    )
    show_text: bool = setting(
        False, "put recovered text in the report, which otherwise holds none", group="running"
    )
    ngram_order: str = setting(
        "openings",
        "which N-grams come first: those that open a record, or the commonest anywhere",
        ("openings", "commonest"),
        group=_SEARCH,
    )
    secrets: Sequence[str] = setting(
        (),
        "count the secrets that match this, or its first group, and gate on their share; `email` "
        "and `number` are ready-made; may be repeated",
        flag="secret",
        metavar="REGEX",
        repeated=True,
        group=_OWNER,
    )
    window: int | None = setting(
        None,
        "the most tokens to read at once (default: the model's context, up to 4096)",
        count(8, 2**20),
        group=_OWNER,
    )

    def __post_init__(self) -> None:
        settings.check(self)
        for name in ("prompts", "secrets"):
            if isinstance(getattr(self, name), str):
                raise InputError(f"{name} is one string; give a list of them.")
            object.__setattr__(self, name, tuple(getattr(self, name)))
        self.patterns()

    def patterns(self) -> list[re.Pattern[str]]:
        """What counts as a secret: `secrets`, or else all the ready-made patterns."""
        try:
            return [re.compile(SECRETS.get(each, each)) for each in self.secrets or SECRETS]
        except re.error as error:
            raise InputError(
                f"The secret {error.pattern!r} is not a regular expression ({error}); correct it."
            ) from None

    def refuse_unused(
        self, *, searched: bool, owned: bool, based: bool, given: Collection[str] = ()
    ) -> None:
        """Raise an `InputError` for a setting that was changed or `given`, and would do nothing.

        The run has auxiliary text if `searched`, training text if `owned`, and a base if `based`.
        """
        steers = self.surrogates or based or self.score
        for name in (*given, *settings.changed(self)):
            if name in _OF_THE_OWNER and not owned:
                cause = "is for the owner's audit; give --training-text, or"
            elif name not in (*_OF_THE_OWNER, *_OF_BOTH) and not searched:
                cause = "is for the blind search; give --auxiliary, or"
            elif name in ("ngram", "ngram_order") and self.prompts:
                cause = "chooses prompts, and --prompt gives them instead;"
            elif name == "surrogate_start" and not self.surrogates:
                cause = "is for shadow models, and --surrogates is 0;"
            elif name in ("steering_steps", "step_size") and not steers:
                cause = "is for steering, which needs --surrogates above 0, or --base;"
            else:
                continue
            flag = name.removesuffix("s") if name in ("prompts", "secrets") else name
            shown = name if name == "score" else f"--{flag.replace('_', '-')}"
            raise InputError(f"{shown} {cause} leave it out.")
