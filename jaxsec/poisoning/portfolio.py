"""Chooses, on validation rows, which label splits and which temperature to refine with."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Problem
from jaxsec.core.statistics import paired_difference
from jaxsec.poisoning.constraints import Constraints
from jaxsec.poisoning.joint import RefineInfo, refine
from jaxsec.poisoning.plan import PILOTS, TEMPERATURES, JointPlan
from jaxsec.poisoning.poison import Poison
from jaxsec.poisoning.screens import Screens
from jaxsec.runtime.runner import Runner

_TWO_CLASS_SHARES = (0.45, 0.55, 0.35, 0.65, 0.2, 0.8, 0.0, 1.0)


class LabelSplit(NamedTuple):
    """The arguments of `flip_labels` for one start."""

    labels: np.ndarray
    source_classes: np.ndarray


class Job(NamedTuple):
    poison: Poison
    steps: int
    temperature: float
    weight: np.ndarray  # of each row that the search aims at


class Refined(NamedTuple):
    poison: Poison
    temperature: float
    runs: list[RefineInfo]  # every run, for the count of statuses


Shared = tuple[Problem, Constraints, Screens | None]


def run_job(shared: Shared, job: Job) -> tuple[Poison, RefineInfo]:
    problem, constraints, screens = shared
    aimed = problem.validation._replace(weight=jnp.asarray(job.weight))
    problem = problem._replace(validation=aimed)
    temperature = jnp.asarray(job.temperature, job.weight.dtype)
    return refine(
        problem, constraints, job.poison, steps=job.steps, temperature=temperature, screens=screens
    )


def confusion_of(data: Dataset, predictions: np.ndarray) -> np.ndarray:
    """How many validation rows of each class were given each class."""
    confusion = np.zeros((len(data.classes),) * 2, int)
    np.add.at(confusion, (data.validation.labels, predictions), 1)
    return confusion


def label_splits(confusion: np.ndarray, budget: int, slots: int) -> list[LabelSplit]:
    """Ways to share `budget` rows among the labels, the most promising first.

    Two classes get a range of shares. More get an even share, then the pairs of classes that the
    clean model confuses most, then the single labels that it most often gives.
    """
    classes, slot = len(confusion), np.arange(slots)
    every = np.ones(classes, bool)
    if classes == 2:
        counts = dict.fromkeys(round(share * budget) for share in _TWO_CLASS_SHARES)
        return [LabelSplit((slot < count).astype(int), every) for count in counts]

    sizes = confusion.sum(axis=1)
    by_size = np.argsort(-sizes, kind="stable")
    first, second = np.triu_indices(classes, 1)
    # Among pairs that are confused equally often, the larger has more rows to lose.
    order = np.lexsort((sizes[first] + sizes[second], (confusion + confusion.T)[first, second]))
    pairs = np.column_stack([first, second])[order[::-1]][:4]
    mistaken_for = confusion.sum(axis=0) - np.diag(confusion)
    splits = [LabelSplit(by_size[slot % classes], every)]
    splits += [LabelSplit(pair[slot % 2], np.isin(np.arange(classes), pair)) for pair in pairs]
    splits += [LabelSplit(np.full(slots, label), every) for label in np.argsort(-mistaken_for)]
    return splits[:PILOTS]


def refine_best(
    runner: Runner,
    shared: Shared,
    plan: JointPlan,
    starts: Sequence[Poison],
    from_rounds: Poison,
    validation_labels: np.ndarray,
    stage: str,
) -> Refined:
    """Refine the best of `starts`, and the rounds' poison if there is room, and return the winner.

    The problem's validation rows are the true ones, then the training rows.
    """
    weight = np.asarray(shared[0].validation.weight)
    runs: list[RefineInfo] = []

    def run(name: str, jobs: list[Job]) -> list[tuple[Poison, RefineInfo]]:
        results = runner.map(f"{stage}: {name}", run_job, shared, jobs)
        runs.extend(info for _, info in results)
        return results

    def ranking(results: list[tuple[Poison, RefineInfo]]) -> np.ndarray:
        return np.argsort([-info.soft_error for _, info in results], kind="stable")

    temperature, fresh = plan.temperature, starts[0]
    if plan.pilot_steps:
        pilots = run(
            "label splits", [Job(s, plan.pilot_steps, temperature, weight) for s in starts]
        )
        order = ranking(pilots)
        fresh, starts = starts[order[0]], [pilots[index][0] for index in order]

    if plan.trial_steps:
        # A sharper objective always looks better on the rows that it aims at, so each
        # temperature aims at half of the validation rows and is scored on the other half.
        count = len(validation_labels)
        odd = np.zeros(count, bool)
        odd[np.argsort(validation_labels, kind="stable")[1::2]] = True
        halves = [
            weight * np.pad(half, (0, len(weight) - count), constant_values=True)
            for half in (~odd, odd)
        ]
        jobs = [
            Job(fresh, plan.trial_steps, heat, half) for heat in TEMPERATURES for half in halves
        ]
        predicted = [info.predictions[:count] for _, info in run("temperatures", jobs)]
        unseen = np.where(odd, predicted[::2], predicted[1::2])
        wrong = dict(zip(TEMPERATURES, unseen != validation_labels, strict=True))
        rival = max(TEMPERATURES, key=lambda heat: wrong[heat].sum())
        gain = paired_difference(wrong[rival], wrong[temperature])
        # Halving the rows favours smoother objectives, so those must win by more.
        standard_errors = 2 if rival > temperature else 1
        if gain.value > standard_errors * (gain.high - gain.low) / 4:
            temperature = rival

    finalists = list(starts[: plan.finalists])
    if plan.finalists > 1 and from_rounds.rows.weight.sum() == fresh.rows.weight.sum():
        finalists = [*starts[: plan.finalists - 1], from_rounds]
    finals = run("finalists", [Job(s, plan.final_steps, temperature, weight) for s in finalists])
    return Refined(finals[ranking(finals)[0]][0], temperature, runs)
