"""The trainers, powers, goals and defences that a poisoning configuration stands for."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsec import goals
from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import ClassWeight, Learner
from jaxsec.core.network import Network
from jaxsec.core.suitability import suited_to
from jaxsec.core.trainee import Trainee
from jaxsec.defences.screens import Screening
from jaxsec.errors import InputError
from jaxsec.experiment.goal import Goal
from jaxsec.experiment.rows import class_index, constraints_of
from jaxsec.experiment.trainer import Trainer
from jaxsec.goals.accuracy import Accuracy, RSquared
from jaxsec.goals.balanced_accuracy import BalancedAccuracy
from jaxsec.goals.chosen_rows import ChosenRows
from jaxsec.goals.class_recall import ClassRecall
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.kernels.poisoning.screens import Screens
from jaxsec.models.convex.weighted import class_weighted
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.stand_ins import stand_in_for
from jaxsec.trainers.convex import Convex
from jaxsec.trainers.estimator import Estimator, OnFeatures, is_estimator, kind_of
from jaxsec.trainers.function import Function
from jaxsec.trainers.minibatch import Minibatch, size_of

_UNEVEN = 1.5  # the largest class over the smallest, past which both accuracies are aimed at
_SMALL_TRAINING = 1e11  # in floating-point operations


class Goals(NamedTuple):
    """Those that give `damage`, those that attacks aim at, and those that every report shows."""

    gated: list[Goal]
    aimed: list[Goal]
    usual: list[Goal]


def dataset_of(data: Any, label: str | int | None, model: Any) -> Dataset:
    if isinstance(data, Dataset):
        if label is not None:
            raise InputError("label is for a DataFrame, and this data has its labels; drop it.")
        return data
    from jaxsec.data.tables import TableOptions, from_frame, is_frame

    if not is_frame(data):
        raise InputError(
            f"The data is a {type(data).__name__}; give a DataFrame, or what jaxsec.data.load or "
            "from_arrays returns."
        )
    regression = is_estimator(model) and kind_of(model) == "regressor"
    return from_frame(data, table=TableOptions(label=label), regression=regression)


def trainers_of(model: Any, data: Dataset, config: Config) -> tuple[Trainer, Trainer]:
    """The training that gives every figure, and the one that attacks differentiate."""
    if not (is_estimator(model) or isinstance(model, OnFeatures)):
        stand_in = stand_in_of(model, data, config)
        return _judge_of(stand_in, config), stand_in
    if config.training is not None:
        raise InputError("An estimator is retrained by its own fit; drop training.")
    if config.class_weight is not None and not isinstance(model, OnFeatures):
        raise InputError("--class-weight would change your estimator; set its own class_weight.")
    if weights := _class_weight(config.class_weight, data):
        by_index = weights if weights == "balanced" else dict(enumerate(weights))
        model = OnFeatures(copy.copy(model.estimator).set_params(class_weight=by_index))
    judge = Estimator.of(model, data, config.seeds)
    if not len(data.classes):
        return judge, judge
    learner, is_exact = stand_in_for(judge)
    return dataclasses.replace(judge, is_read_exactly=is_exact), Convex(learner, config.precision)


def stand_in_of(model: Learner | Trainee | Network, data: Dataset, config: Config) -> Trainer:
    """The training that attacks differentiate."""
    model = Trainee(model) if isinstance(model, Network) else model
    weights = _class_weight(config.class_weight, data)
    if isinstance(model, Trainee):
        return _minibatch(model, weights, data, config)
    if is_estimator(model) or isinstance(model, OnFeatures):
        raise InputError("A point search climbs gradients; give a learner or a network.")
    if not hasattr(model, "sized_for"):
        raise InputError(
            f"The model is a {type(model).__name__}; give an estimator with fit and predict, or a "
            "learner or a network from jaxsec.models."
        )
    if not len(data.classes):
        raise InputError("The convex learners are classifiers; use a network for a numeric target.")
    learner = class_weighted(model, weights).sized_for(data.train.x, data.train.labels)
    return Convex(learner, config.precision)


def _judge_of(stand_in: Trainer, config: Config) -> Trainer:
    if config.training is None or isinstance(config.training, Trainer):
        return config.training or stand_in
    if not callable(config.training):
        raise InputError(f"training is {config.training!r}; give a function or a `Trainer`.")
    return Function(config.training, config.seeds or 1)


def constraints_for(data: Dataset, config: Config) -> Constraints:
    limits = {name: getattr(config, name) for name in ("bounds", "frozen", "max_l2", "max_linf")}
    return jax.device_get(constraints_of(data, **limits))


def goals_of(data: Dataset, config: Config) -> Goals:
    usual: list[Goal] = [Accuracy(), BalancedAccuracy()] if len(data.classes) else [RSquared()]
    if config.goal is None:
        counts = np.bincount(data.train.labels) if len(data.classes) else np.ones(1)
        chosen = Goals(usual, usual[: 1 + (counts.max() > _UNEVEN * counts.min())], usual)
    else:
        given = config.goal if isinstance(config.goal, list | tuple) else [config.goal]
        gated = [_goal(each, data) for each in given]
        chosen = Goals(gated, gated, usual)
    if not config.one_at_a_time:
        return chosen
    if len(chosen.gated) != 1 or not isinstance(chosen.gated[0], ChosenRows):
        raise InputError("--one-at-a-time needs the one goal rows:FILE; give that, or drop it.")
    return chosen._replace(aimed=list(chosen.gated[0].one_by_one(data)))


def screening_of(config: Config) -> list[Screening]:
    """The screens together, as one defence."""
    if isinstance(config.screens, Screens):
        return [Screening(**dataclasses.asdict(config.screens))]
    names = [config.screens] if isinstance(config.screens, str) else config.screens or ()
    on = {name: "all" in names or name in names for name in ("centre", "neighbours", "loss")}
    return [Screening(**on, share=config.screen_share or Screening.share)] if names else []


def _goal(given: Any, data: Dataset) -> Goal:
    goal = given
    if isinstance(given, str):
        name, colon, argument = given.partition(":")
        kind = goals.BUILT_IN.find(name)
        if bool(argument) != bool(dataclasses.fields(kind)) or (colon and not argument):
            form = f"{name}:…" if dataclasses.fields(kind) else f"{name} alone"
            raise InputError(f"The goal {given!r} is not complete as it stands; give {form}.")
        goal = kind(argument) if argument else kind()
    if not isinstance(goal, Goal):
        raise InputError(f"{given!r} is no goal; give a name, or a `Goal`.")
    if not len(data.classes):
        if isinstance(goal, BalancedAccuracy | ClassRecall | ChosenRows):
            raise InputError(f"The goal {goal.title} needs classes, and the target is a number.")
        goal = RSquared() if isinstance(goal, Accuracy) else goal
    for split in ("validation", "test"):
        if not goal.rows(data, split).weight.any():  # type: ignore[arg-type]
            raise InputError(f"No {split} row counts toward {goal.title}; give more such rows.")
    return goal


def _class_weight(given: str | Mapping[Any, float] | None, data: Dataset) -> ClassWeight:
    if given is None:
        return None
    if not len(data.classes):
        raise InputError("--class-weight needs classes, and the target is a number; drop it.")
    if given == "balanced":
        return "balanced"
    weights = [1.0] * len(data.classes)
    pairs = (
        [p.rpartition("=")[::2] for p in given.split(",")]
        if isinstance(given, str)
        else given.items()
    )
    for name, weight in pairs:
        try:
            valid = name != "" and 0 < float(weight) < math.inf
        except ValueError:
            valid = False
        if not valid:
            raise InputError(
                f"class_weight is {given!r}; give balanced, or weights above 0 such as fraud=10."
            )
        weights[class_index(name, data, "weighted class")] = float(weight)
    return tuple(weights)


def _minibatch(trainee: Trainee, weights: ClassWeight, data: Dataset, config: Config) -> Minibatch:
    if config.precision == "float64":
        raise InputError("A network is searched in float32; drop precision.")
    trainee = dataclasses.replace(
        trainee,
        network=suited_to(trainee.network, data, own_loss=trainee.loss is not None),
        shape=data.codec.shape,
        class_weight=weights or trainee.class_weight,
    )
    with jax.enable_x64(False):
        size = size_of(trainee, data)
    seeds = config.seeds or (6 if size.training <= _SMALL_TRAINING else 3)
    if trainee.optimizer is None:
        return Minibatch(trainee, size, seeds, f"SGD, one cycle up to {trainee.learning_rate:g}")
    return Minibatch(trainee, size, seeds)
