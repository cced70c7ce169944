"""What the loop asks of an attack."""

import abc
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from jaxsec.core.status import Status
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.part import Part

if TYPE_CHECKING:
    from jaxsec.experiment.defence import Defence
    from jaxsec.experiment.goal import Goal
    from jaxsec.experiment.task import Task


class Info(NamedTuple):
    """What an attack says of its search.

    Attributes:
      statuses: for each kind of loop, the `Status` with which each ended.
      settings: the search as it was sized and run, for the report's `configuration`.
      details: measurements that the report draws.
      doubts: why finding nothing would not be evidence, each with what would settle it.
      goal: the goal to be judged by, if the attack chose its own trigger.
    """

    statuses: Mapping[str, Sequence[Any]] = {}
    settings: Mapping[str, Any] = {}
    details: Mapping[str, Any] = {}
    doubts: Sequence[str] = ()
    goal: "Goal | None" = None


class Attack(Part, abc.ABC):
    """Edits the training set. Make it a frozen dataclass, whose fields are its options.

    Whatever it returns is then held to the attacker's powers, and judged as it will be exported.
    """

    @abc.abstractmethod
    def __call__(
        self, key: jax.Array, task: "Task", earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        """At most `task.budget` rows. `earlier` holds the task's edits so far, by attack's name."""

    def supports(self, task: "Task") -> bool:
        """Whether it can attack this model for this goal, within these powers."""
        return True

    def evades(self, defence: "Defence") -> bool:
        """Whether it can work against this defence, when it is called again with `task.evading`."""
        return False

    def check(self, task: "Task") -> None:
        """Before any long work: refuse options that do not fit."""

    def prepare(self, key: jax.Array, task: "Task") -> None:
        """Before any attack runs: begin to compile in the background."""


def stalled(title: str, statuses: Sequence[Any]) -> list[str]:
    """A doubt, unless one of these ascents ended as an ascent should."""
    best = Status(int(min(statuses, default=Status.STEP_LIMIT)))
    return [] if best <= Status.STEP_LIMIT else [f"{title} stalled. {best.message}"]


def weakened(flags: Sequence[str]) -> list[str]:
    """A doubt, if these flags make a search weaker than its default."""
    if not flags:
        return []
    named, it = " and ".join(flags), "it" if len(flags) == 1 else "them"
    return [f"The search was weaker than the default because of {named}; run without {it}."]
