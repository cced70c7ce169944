"""A new last layer on a frozen network."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsec.core.dataset import Split
from jaxsec.core.network import Network
from jaxsec.errors import InputError
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted, Job, Outputs, Trainer, remembered
from jaxsec.kernels.backdoor.head import Classifier, HeadProblem, as_matrix
from jaxsec.models.convex.linear import logistic
from jaxsec.trainers.blocks import in_blocks
from jaxsec.trainers.convex import Convex

_head_problem = jax.jit(HeadProblem.of)


class Embedded(NamedTuple):
    """The same experiment on the network's scaled embeddings, where it is convex."""

    task: Task
    problem: HeadProblem
    embed: Any  # `x -> embeddings`, which remembers the splits'

    def encode(self, x: np.ndarray) -> np.ndarray:
        return (self.embed(x) - np.asarray(self.problem.centre)) / np.asarray(self.problem.scale)


@dataclasses.dataclass(frozen=True, eq=False)
class LastLayer(Trainer):
    """scikit-learn's `LogisticRegression(C)` on the input of the last layer of `model`.

    Those embeddings are centred and share one scale, so that `C` means the same for any network.
    """

    model: Network
    C: float = 0.1

    def embedded(self, task: Task) -> Embedded:
        return task.once(("embedded", self), lambda: self._embedded(task))

    def prepare(self, task: Task) -> None:
        inner = self.embedded(task).task
        inner.trainer.prepare(inner)

    def fit(self, task: Task, jobs: Sequence[Job]) -> list[Fitted]:
        embedded = self.embedded(task)
        jobs = [job._replace(edit=job.edit._replace(x=embedded.encode(job.edit.x))) for job in jobs]

        def on_images(fitted: Fitted) -> Fitted:
            head = jax.device_get(_head(embedded.problem, fitted.model.params))

            def outputs(x: np.ndarray) -> Outputs:
                return Outputs.of_scores(embedded.embed(x) @ head.kernel + head.bias)

            def losses(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
                return fitted.losses(embedded.encode(x), labels)  # type: ignore[misc]

            model = Classifier(self.model, head)
            return Fitted(model, remembered(outputs), fitted.status, losses, embedded.embed)

        return list(map(on_images, embedded.task.trainer.fit(embedded.task, jobs)))

    def clean(self, task: Task) -> Fitted:
        """The model that the clean rows give, which is the one that an attacker has."""
        job = Job(task.training_key, Edit.nothing(task.data.train))  # the fit draws nothing
        return task.once(("clean", self), lambda: self.fit(task, [job])[0])

    def describe(self) -> dict[str, Any]:
        return {"name": self.model.name, "C": self.C}

    def __str__(self) -> str:
        return f"only the last layer of {self.model.name} retrained"

    def _embedded(self, task: Task) -> Embedded:
        data, runner = task.data, task.runner
        through = Network.embed, self.model

        def progress(done: int, total: int) -> None:
            runner.progress("Embedding the images", done, total)

        embed = remembered(lambda x: in_blocks(*through, x, data.codec.shape, runner.mesh), 6)
        with runner.timed("embedding"):
            embeddings = in_blocks(*through, data.train.x, data.codec.shape, runner.mesh, progress)
        if not np.isfinite(embeddings).all():
            raise InputError("The model's features hold NaN or infinity; check its weights.")
        problem = _head_problem(embeddings, data.train.labels, self.C)
        train = data.train._replace(x=np.asarray(problem.inputs)[:, :-1])
        unused = Split(*(part[:1] for part in train))
        inner = dataclasses.replace(data, train=train, validation=unused, test=unused)
        convex = Convex(logistic(self.C))
        return Embedded(task.on(inner, convex), problem, embed)


@jax.jit
def _head(problem: HeadProblem, params: Any) -> Any:
    return problem.head(as_matrix(params))
