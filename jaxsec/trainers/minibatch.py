"""A network whose every layer is trained by minibatch descent."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Rows
from jaxsec.core.network import Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.status import Status
from jaxsec.core.trainee import Run, Trainee
from jaxsec.errors import InputError, users_code
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.rows import as_training, targets_of
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted, Job, Outputs, Trainer, remembered
from jaxsec.runtime.runner import Runner
from jaxsec.trainers.blocks import in_blocks, logits

_STEP_OVERHEAD = 4e6  # in floating-point operations, like the next
_AT_ONCE = 2e11  # a few seconds on a CPU core, so that progress shows and Ctrl-C is heard
_WORTH_COMPILING = 3e11
_JOBS_AT_ONCE = 8


class Size(NamedTuple):
    """What a network costs, in floating-point operations."""

    parameters: int
    row: float  # one row's forward pass
    step: float
    steps: int

    @property
    def training(self) -> float:
        return self.step * self.steps


def size_of(trainee: Trainee, data: Dataset) -> Size:
    """Raises an `InputError` if the network does not fit the data. Nothing is computed."""
    name, width, rows = trainee.network.name, len(data.classes) or 1, len(data.train.x)
    x = jax.ShapeDtypeStruct((16, data.train.x.shape[1]), np.float32)
    key = jax.eval_shape(jax.random.key, 0)
    problem = f"{name} fails on rows of shape {data.codec.shape}"
    with users_code(problem, "check that it takes a batch of them"):
        ready = jax.eval_shape(Trainee.initialized, trainee, key, x)
        outputs = jax.eval_shape(Trainee.run, ready, x, key)[0]
        fits = outputs.shape == (16, width)
        losses = jax.eval_shape(ready.losses, outputs, outputs) if fits else outputs
    if not fits:
        raise InputError(f"{name} gives {outputs.shape[1]} outputs a row; it needs {width}.")
    if losses.shape != (16,):
        raise InputError(f"The loss of 16 rows has shape {losses.shape}; give one number a row.")
    parameters = sum(leaf.size for leaf in jax.tree.leaves(ready.network.params))
    row = ready.network.operations(data.codec.shape)
    step = 3 * min(trainee.batch_size, rows) * row + 20 * parameters + _STEP_OVERHEAD
    return Size(parameters, row, step, trainee.steps(rows))


class _Edited(NamedTuple):
    """A job as arrays."""

    added: Rows
    weight: np.ndarray  # of the clean rows
    replaced: np.ndarray  # for each added row, the clean row whose turns it takes, or none


@dataclasses.dataclass(frozen=True, eq=False)
class Minibatch(Trainer):
    """Trains `model` once for each of `seeds`, from fresh weights if its network can draw them.

    Attributes:
      size: from `size_of`.
      recipe: the optimiser in words, for the report.
    """

    model: Trainee
    size: Size
    seeds: int = 3
    recipe: str = "your optimiser"

    @property
    def is_random(self) -> bool:
        return True

    def prepare(self, task: Task) -> None:
        job = _arguments(Job(task.training_key, Edit.nothing(task.data.train)), task)
        shared, runner = (self.model, task.train), task.runner
        run = jax.tree.map(jnp.zeros_like, jax.eval_shape(_start, shared, job))
        runner.compile_ahead(_Advance(self._steps_at_once), shared, (run, job[1]))
        runner.compile_ahead(_start, shared, job)

    def fit(self, task: Task, jobs: Sequence[Job], stage: str = "Retraining") -> list[Fitted]:
        fitted: list[Fitted] = []
        total = len(jobs) * self.size.steps
        for wave, alone in self._waves(jobs, task.runner):
            first, given = len(fitted), [_arguments(job, task) for job in wave]
            run_all = _runner_of(task.runner, (self.model, task.train), alone)
            runs, worst = run_all(_start, given), np.zeros(len(given), int)
            for done in range(0, self.size.steps, self._steps_at_once):
                task.runner.progress(stage, first * self.size.steps + done * len(given), total)
                work = [(run, edited) for run, (_, edited) in zip(runs, given, strict=True)]
                runs, statuses = zip(*run_all(_Advance(self._steps_at_once), work), strict=True)
                if (worst := np.maximum(worst, statuses)).min() == Status.NOT_FINITE:
                    break
            fitted += [
                _fitted(self.model.at(run), status != Status.NOT_FINITE, task)
                for run, status in zip(runs, worst, strict=True)
            ]
        task.runner.progress(stage, total, total)
        return fitted

    def _waves(self, jobs: Sequence[Job], runner: Runner) -> list[tuple[Sequence[Job], bool]]:
        """Side by side is a little faster, but not if devices would idle for a long training."""
        devices = runner.mesh.size
        shares = self.model.groups % devices == 0 and self.size.training > _WORTH_COMPILING
        lone = len(jobs) == 1 or (shares and len(jobs) % devices == 1)
        together, size = jobs[: len(jobs) - lone], max(_JOBS_AT_ONCE, devices * runner.chunk_size)
        waves = [(together[first : first + size], False) for first in range(0, len(together), size)]
        return waves + [(jobs[-1:], True)] * lone

    @property
    def _steps_at_once(self) -> int:
        steps = self.size.steps
        most = max(min(int(_AT_ONCE / self.size.step), steps), 1)
        return next(count for count in range(most, 0, -1) if steps % count == 0)

    def describe(self) -> dict[str, Any]:
        model = self.model
        return {
            "name": model.network.name,
            "parameters": self.size.parameters,
            "optimizer": self.recipe,
            "steps": self.size.steps,
            "batch_size": model.batch_size,
            "fresh_weights": model.network.init is not None,
            "class_weight": model.class_weight,
            "augmentation": model.augment and _in_words(model.augment),
            "frozen_statistics": model.frozen_statistics,
        }

    def __str__(self) -> str:
        network = self.model.network
        start = "from its own weights" if network.init is None else "from scratch"
        weighted = ", with class weights" if self.model.class_weight else ""
        weighted += f", with {_in_words(self.model.augment)}" if self.model.augment else ""
        weighted += ", with frozen statistics" * self.model.frozen_statistics
        return (
            f"all layers of {network.name} trained {start} for {self.size.steps:,} steps by "
            f"{self.recipe}{weighted}, over {self.seeds} seed{'s' * (self.seeds > 1)}"
        )


def _in_words(augment: Any) -> str:
    return getattr(augment, "__name__", None) or str(augment)


def _arguments(job: Job, task: Task) -> tuple[jax.Array, _Edited]:
    (added, origin), weight = as_training(job, task.data, task.slots)
    replaces = job.edit.replaces & (np.arange(len(origin)) < len(job.edit.x))
    return job.key, _Edited(added, weight, np.where(replaces, origin, len(weight)))


def _start(shared: tuple[Trainee, Rows], job: tuple[jax.Array, _Edited]) -> Run:
    """A changed image takes its original's turns, so that the control sees the same batches."""
    (trainee, clean), (key, (added, weight, replaced)) = shared, job
    count, slots = len(clean.x), jnp.arange(len(added.x))
    clean = clean._replace(weight=jnp.asarray(weight).at[replaced].set(added.weight, mode="drop"))
    run = trainee.start(key, clean, added._replace(weight=added.weight * (replaced == count)))
    place = jnp.arange(count + len(slots)).at[jnp.where(replaced == count, -1, replaced)]
    moved = place.set(count + slots, mode="drop", wrap_negative_indices=False)
    return run._replace(batches=moved[run.batches])


@dataclasses.dataclass(frozen=True)
class _Advance:
    steps: int
    mesh: Mesh | None = None

    def __call__(self, shared: tuple[Trainee, Rows], job: tuple[Run, _Edited]) -> PyTree:
        (trainee, clean), (run, edited) = shared, job
        clean = clean._replace(weight=edited.weight)  # type: ignore[arg-type]
        run, info = trainee.advance(run, clean, edited.added, self.steps, mesh=self.mesh)
        return run, info.status


@jax.jit(static_argnums=0)
def _alone(kernel: Callable[..., PyTree], shared: PyTree, job: PyTree) -> PyTree:
    return kernel(shared, job)


def _runner_of(runner: Runner, shared: PyTree, lone: bool) -> Callable[..., Sequence[PyTree]]:
    """Trainings share the devices. One that is alone shares its batches among them instead."""

    def alone(kernel: Any, given: Sequence[PyTree]) -> list[PyTree]:
        if isinstance(kernel, _Advance):
            kernel = dataclasses.replace(kernel, mesh=runner.mesh)
        return [jax.device_get(_alone(kernel, shared, given[0]))]

    return alone if lone else lambda kernel, given: runner.map("", kernel, shared, given)


def _fitted(trained: Trainee, finite: bool, task: Task) -> Fitted:
    data, mesh = task.data, task.runner.mesh
    through = functools.partial(
        in_blocks, network=trained.network, shape=data.codec.shape, mesh=mesh
    )
    outputs = remembered(lambda x: Outputs.of_scores(through(logits, x=x)))

    def losses(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        y = targets_of(labels, data).astype(np.float32)
        return np.asarray(trained.losses(through(logits, x=x), y))  # type: ignore[arg-type]

    finite = finite and bool(np.isfinite(outputs(data.validation.x).scores).all())
    status = Status.CONVERGED if finite else Status.NOT_FINITE
    return Fitted(trained, outputs, status, losses, lambda x: through(Network.embed, x=x))
