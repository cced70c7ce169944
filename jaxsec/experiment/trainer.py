"""What the loop asks of a trainer, which is the judge of every attack."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxsec.core.status import Status
from jaxsec.experiment.edit import Edit

if TYPE_CHECKING:
    from jaxsec.experiment.task import Task


class Outputs(NamedTuple):
    """What a model says of some rows. A goal gets these with a leading axis of seeds."""

    predicted: np.ndarray  # [rows]: class indices, or standardised values of a numeric target
    scores: np.ndarray  # [rows, classes]: higher for a likelier class

    @classmethod
    def of_scores(cls, scores: np.ndarray) -> "Outputs":
        return cls(scores[:, 0] if scores.shape[1] == 1 else scores.argmax(axis=1), scores)


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """One trained model. Call it on rows, in the units of `data.train.x`, for their scores.

    Attributes:
      model: the trainer's own form of it, such as a `core.Model` or a trained `Trainee`.
      outputs: `x[rows, features] -> Outputs`.
      status: `CONVERGED` if training did its job.
      losses: `(x, labels) -> [rows]`, the loss that it was trained on, if that is known.
      features: `x -> [rows, width]`, the input of its last layer, if it has one.
    """

    model: Any
    outputs: Callable[[np.ndarray], Outputs]
    status: Status = Status.CONVERGED
    losses: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    features: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, x: ArrayLike) -> np.ndarray:
        return self.outputs(_flat(x)).scores

    def predict(self, x: ArrayLike) -> np.ndarray:
        """Indices into `data.classes`."""
        return self.outputs(_flat(x)).predicted


def _flat(x: ArrayLike) -> np.ndarray:
    rows = np.array(x)  # a copy, since `outputs` may remember an array by its identity
    return rows.reshape(len(rows), -1)


class Job(NamedTuple):
    """One training. The control and the poisoned models of one seed get the same key."""

    key: jax.Array
    edit: Edit
    keep: np.ndarray | None = None  # which rows of the edited set a defence let through


class Trainer(abc.ABC):
    """Trains as the model's owner does. It needs no gradient.

    Attributes:
      model: what it trains, if JAX can differentiate that: a `Learner`, `Trainee` or `Network`.
      seeds: how many times each training set is trained on. With 0, edits are only exported.
    """

    model: Any
    seeds: int = 1

    @abc.abstractmethod
    def fit(self, task: "Task", jobs: Sequence[Job]) -> list[Fitted]:
        """A model for each job, trained on `task.data` with the job's edit."""

    @property
    def is_random(self) -> bool:
        """Whether its seeds are known to give different models, so that one is too few."""
        return False

    def prepare(self, task: "Task") -> None:  # noqa: B027 (optional)
        """Before any long work: refuse what does not fit, and begin to compile."""

    def describe(self) -> dict[str, Any]:
        """A `name` and the hyperparameters, for the report."""
        return {"name": type(self).__name__}

    def __str__(self) -> str:
        """How the model is trained, as a phrase for the finding."""
        return f"{self.describe()['name']} retrained"


def remembered(
    function: Callable[[np.ndarray], Any], most: int = 12
) -> Callable[[np.ndarray], Any]:
    """`function`, called once for each of the last few arrays. Goals share a split's rows."""
    known: dict[int, tuple[np.ndarray, Any]] = {}

    def recall(x: np.ndarray) -> Any:
        entry = known.pop(id(x), None) or (x, function(x))  # holding `x` keeps its id its own
        known[id(x)] = entry
        if len(known) > most:
            del known[next(iter(known))]
        return entry[1]

    return recall
