"""The settings that every preset of the experiment has."""

import dataclasses
from typing import Any

from jaxsec.settings import count, listed, setting

SEARCH, DEFENCES = "the search", "defences"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExperimentOptions:
    """Attacks and defences are names, with `:OPTION=VALUE` after each, or your own objects."""

    attacks: Any = setting(
        None,
        "run these in place of the default attacks, which the name default stands for",
        read=listed,
        metavar="NAME[:OPTION=VALUE],…",
        group=SEARCH,
        flag="attack",
        repeated=True,
    )
    defences: Any = setting(
        None,
        "also retrain behind each of these, or behind all",
        read=listed,
        metavar="NAME[:OPTION=VALUE],…",
        group=DEFENCES,
        flag="defence",
        repeated=True,
    )
    evade: bool = setting(True, "also search for poison that gets past them", group=DEFENCES)
    seeds: int | None = setting(
        None,
        "how many times a network is retrained on each poison (default: 3, or 6 for a small one "
        "under poison, or 1 for your own function)",
        count(1, 1000),
        group=SEARCH,
    )
