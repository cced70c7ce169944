"""`jaxsec poison`."""

import argparse
import dataclasses
import functools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsec import attacks, defences, goals, settings
from jaxsec.cli import inputs, runtime, tables
from jaxsec.errors import InputError
from jaxsec.poisoning.config import Config
from jaxsec.settings import POSITIVE, count, setting

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxsec.core import PointSearch
    from jaxsec.data import Dataset
    from jaxsec.report import Report
    from jaxsec.runtime.runner import Progress

_HYPERPARAMETERS = {
    "logistic": ("C",),
    "ridge": ("alpha",),
    "linear-svm": ("C",),
    "rbf-svm": ("C", "gamma"),
}
_TREES = {"boosted-trees": "HistGradientBoosting", "random-forest": "RandomForest"}
_NETWORKS = "networks"


def image_size_setting(group: str | None = None) -> Any:
    text = "scale larger images down to N×N as they are read; a pretrained model works at that size"
    return setting(None, text, count(), group=group)


@dataclasses.dataclass(frozen=True)
class _Model:
    model: str = setting(
        "logistic",
        f"{', '.join([*_HYPERPARAMETERS, *_TREES])}, as in scikit-learn; the networks mlp and cnn; "
        "or MODULE:FACTORY, which returns your own estimator or network",
        metavar="NAME",
    )
    C: float | None = setting(None, "for logistic and the SVMs (default: 1)", read=float)
    alpha: float | None = setting(None, "for ridge (default: 1)", read=float)
    gamma: float | None = setting(None, "for rbf-svm (default: 0.01)", read=float)
    optimizer: str = setting(
        "sgd",
        "sgd has momentum and one cycle",
        ("sgd", "adam", "adamw", "rmsprop"),
        group=_NETWORKS,
    )
    learning_rate: float | None = setting(
        None, "default: a peak of 0.1 for sgd, 0.001 for the others", POSITIVE, group=_NETWORKS
    )
    epochs: float | None = setting(
        None, "default: 10, and at least 200 steps", POSITIVE, group=_NETWORKS
    )
    batch_size: int = setting(128, "rows in each step", count(), group=_NETWORKS)
    regression: bool = setting(False, "the label is a number, for trees or a network to predict")
    backbone: str | None = setting(
        None, "a trained network to freeze below a convex --model", metavar="NAME", group=_NETWORKS
    )
    image_size: int | None = image_size_setting(_NETWORKS)

    def __post_init__(self) -> None:
        settings.check(self)

    def built(self, data: "Dataset") -> Any:
        from jaxsec import models
        from jaxsec.core import Network, Trainee

        if self.model in _HYPERPARAMETERS:
            given = {name: getattr(self, name) for name in _HYPERPARAMETERS[self.model]}
            build = getattr(models, self.model.replace("-", "_"))
            head = build(**{name: value for name, value in given.items() if value is not None})
            if not self.backbone:
                inputs.check_image_size(data, self.image_size)
                return head
            network = inputs.network(self.backbone, data, None, self.image_size)
            return models.frozen_backbone(network, data, head)
        others, is_factory = [*_TREES, "mlp", "cnn"], inputs.names_a_factory(self.model)
        if self.backbone or not (self.model in others or is_factory):
            choices = *_HYPERPARAMETERS, *[*others, "MODULE:FACTORY"] * (not self.backbone)
            raise InputError(f"--model is {self.model!r}; choose from {', '.join(choices)}.")
        inputs.check_image_size(data, self.image_size)
        if self.model in _TREES:
            return _trees(self.model, self.regression)
        if not is_factory:
            network = inputs.network(self.model, data, None, self.image_size)
        elif not isinstance(network := _from_factory(self.model, data), Network):
            return network
        rate = self.learning_rate or (0.1 if self.optimizer == "sgd" else 0.001)
        optimizer = _optimizer(self.optimizer, rate)
        return Trainee(network, optimizer, rate, epochs=self.epochs, batch_size=self.batch_size)


def _trees(name: str, regression: bool) -> Any:
    from sklearn import ensemble

    from jaxsec.trainers.estimator import OnFeatures

    kind = _TREES[name] + ("Regressor" if regression else "Classifier")
    return OnFeatures(getattr(ensemble, kind)())


@functools.lru_cache(2)  # a sweep asks many times
def _from_factory(name: str, data: "Dataset") -> Any:
    """An estimator as it is, or else a `Network`."""
    from jaxsec.core.suitability import suited_to
    from jaxsec.models.adapters.factories import Factory, network_of
    from jaxsec.trainers.estimator import is_estimator

    os.environ.setdefault("KERAS_BACKEND", "jax")
    sys.path.append(str(Path.cwd()))  # as with `python -m`
    factory = Factory(name, data)
    built = factory()
    return built if is_estimator(built) else suited_to(network_of(built, factory, data), data)


def add_command(commands: Any) -> None:
    summary = "measure how much damage a few crafted training rows do"
    parser = commands.add_parser(
        "poison",
        help=summary,
        description=f"{summary.capitalize()}.",
        epilog=f"Goals: {goals.BUILT_IN}. Attacks: {attacks.BUILT_IN}. "
        f"Defences: {defences.BUILT_IN}.",
    )
    parser.set_defaults(run=run)
    parser.add_argument(
        "data", metavar="DATA", help="digits, an .npz file, a table, or class folders"
    )
    runtime.add_shared_flags(parser)
    settings.add_flags(parser, _Model, "the model")
    settings.add_flags(parser, Config)
    tables.add_flags(parser)


def run(flags: argparse.Namespace) -> int:
    _config(flags)
    return runtime.run_once(flags, evaluate)


def evaluate(flags: argparse.Namespace, mesh: "Mesh", progress: "Progress | None") -> "Report":
    import jax

    from jaxsec import poisoning

    arguments = _arguments(flags)
    runtime.load_page_libraries()
    return poisoning.evaluate(jax.random.key(flags.seed), *arguments, mesh=mesh, progress=progress)


def point_search(flags: argparse.Namespace) -> "PointSearch":
    import jax

    from jaxsec import poisoning

    return poisoning.point_search(jax.random.key(flags.seed), *_arguments(flags))


def _config(flags: argparse.Namespace) -> Config:
    follows_the_gate = flags.budget == ["auto"] and flags.damage is None
    return settings.from_flags(
        Config, flags, **{"damage": flags.fail_above} if follows_the_gate else {}
    )


def _arguments(flags: argparse.Namespace) -> tuple[Any, "Dataset", Config]:
    config, model = _config(flags), settings.from_flags(_Model, flags)
    dataset = inputs.dataset(
        flags.data,
        table=tables.options(flags),
        seed=flags.seed,
        regression=model.regression,
        image_size=model.image_size,
    )
    return model.built(dataset), dataset, config


@functools.cache  # equal settings then share their compilations
def _optimizer(name: str, rate: float) -> Any:
    import optax

    return None if name == "sgd" else getattr(optax, name)(rate)
