"""`jaxsec poison`."""

import argparse
import dataclasses
import functools
from typing import TYPE_CHECKING, Any

from jaxsec.cli import inputs, runtime, tables
from jaxsec.errors import InputError
from jaxsec.settings import bounds, listed

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxsec.core import Learner, PointSearch, Trainee
    from jaxsec.data import Dataset
    from jaxsec.poisoning import Config
    from jaxsec.report import Report
    from jaxsec.runtime.runner import Progress

_HYPERPARAMETERS = {
    "logistic": ("C",),
    "ridge": ("alpha",),
    "linear-svm": ("C",),
    "rbf-svm": ("C", "gamma"),
}
_OPTIMIZERS = ("sgd", "adam", "adamw", "rmsprop")


def add_command(commands: Any) -> None:
    summary = "measure how much damage a few crafted training rows do"
    parser = commands.add_parser("poison", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=run)
    parser.add_argument(
        "data", metavar="DATA", help="digits, an .npz file, a table, or class folders"
    )
    runtime.add_shared_flags(parser)

    add = parser.add_argument_group("model, as in scikit-learn").add_argument
    add(
        "--model",
        default="logistic",
        help=f"{', '.join(_HYPERPARAMETERS)} (default: the first); or a network",
    )
    add("--C", type=float, help="for logistic and the SVMs (default 1)")
    add("--alpha", type=float, help="for ridge (default 1)")
    add("--gamma", type=float, help="for rbf-svm (default 0.01)")

    add = parser.add_argument_group("networks: --model mlp, cnn or MODULE:FACTORY").add_argument
    add("--optimizer", choices=_OPTIMIZERS, default="sgd", help="default: sgd, with momentum")
    add("--learning-rate", type=float, help="default: a peak of 0.1 for sgd, 0.001 for the others")
    add("--epochs", type=float, help="default: 10, and at least 200 steps")
    add("--batch-size", type=int, default=128, metavar="N", help="default: 128")
    add("--seeds", type=int, metavar="N", help="retrainings on each poison (default 6; 3 if large)")
    add("--regression", action="store_true", help="the label is a number to predict")
    add(
        "--backbone",
        metavar="NAME",
        help="a trained ResNet or MODULE:FACTORY, frozen below a convex --model",
    )
    add("--image-size", type=int, metavar="N", help="what a ResNet scales images to")

    add = parser.add_argument_group("screens before retraining").add_argument
    add("--screens", type=listed, metavar="NAMES", help="all, or some of centre,neighbours,loss")
    add(
        "--screen-share",
        type=float,
        default=0.05,
        metavar="S",
        help="that centre and loss each drop (default 0.05)",
    )
    add(
        "--evade",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also search for poison that stays inside them (default: yes)",
    )

    add = parser.add_argument_group("what the poisoner may do").add_argument
    add(
        "--budget",
        type=listed,
        default=["3%"],
        help="rows to add: 15, 3%% (the default), or a list such as 1%%,3%%,5%%",
    )
    add(
        "--bounds",
        type=bounds,
        metavar="LOW,HIGH",
        help="for every feature (default: each one's training range); write --bounds=-1,1 if LOW "
        "is negative",
    )
    add("--frozen", **_COLUMNS, help="columns that cannot be changed")
    add("--max-l2", type=float, metavar="R", help="distance from a real row, in feature ranges")
    add("--max-linf", type=float, metavar="R", help="the same limit on each feature alone")

    tables.add_flags(parser)

    add = parser.add_argument_group("search").add_argument
    add("--effort", type=float, default=1.0, help="scales the amount of search (default 1)")
    add(
        "--estimator",
        choices=("influence", "curvature-corrected", "implicit", "unrolled"),
        help="of one row's effect (default: the best that is affordable)",
    )
    add("--label-ascent", action="store_true", help="let labels move in the point-by-point search")
    add("--rounds", type=int, metavar="N", help="the limit on its rounds")
    add(
        "--threshold",
        type=float,
        metavar="T",
        help="keep a row only if its predicted and retrained effects differ by T or more",
    )


_COLUMNS: dict[str, Any] = {
    "type": listed,
    "action": "extend",
    "default": [],
    "metavar": "COLUMNS",
}


def run(flags: argparse.Namespace) -> int:
    is_convex = flags.model in _HYPERPARAMETERS and not flags.backbone
    return runtime.run_once(flags, evaluate, quick_compile=is_convex)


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


def _arguments(flags: argparse.Namespace) -> tuple["Learner | Trainee", "Dataset", "Config"]:
    from jaxsec import poisoning
    from jaxsec.poisoning.screens import screens_named

    names = {field.name for field in dataclasses.fields(poisoning.Config)} & vars(flags).keys()
    given = {name: getattr(flags, name) for name in names}
    given["screens"] = flags.screens and screens_named(flags.screens, flags.screen_share)
    config = poisoning.Config(**given)
    table = tables.options(flags)
    dataset = inputs.dataset(flags.data, table=table, seed=flags.seed, regression=flags.regression)
    return _model(flags, dataset), dataset, config


def _model(flags: argparse.Namespace, data: "Dataset") -> "Learner | Trainee":
    from jaxsec import models
    from jaxsec.core import Trainee

    if flags.model in _HYPERPARAMETERS:
        given = {name: getattr(flags, name) for name in _HYPERPARAMETERS[flags.model]}
        build = getattr(models, flags.model.replace("-", "_"))
        head = build(**{name: value for name, value in given.items() if value is not None})
        if not flags.backbone:
            return head
        network = inputs.network(flags.backbone, data, None, flags.image_size)
        return models.frozen_backbone(network, data, head)
    if flags.backbone or not (flags.model in ("mlp", "cnn") or inputs.names_a_factory(flags.model)):
        choices = *_HYPERPARAMETERS, *["mlp", "cnn", "MODULE:FACTORY"] * (not flags.backbone)
        raise InputError(f"--model is {flags.model!r}; choose from {', '.join(choices)}.")
    default_rate = 0.1 if flags.optimizer == "sgd" else 0.001
    rate = default_rate if flags.learning_rate is None else flags.learning_rate
    network, optimizer = (
        inputs.network(flags.model, data, None, None),
        _optimizer(flags.optimizer, rate),
    )
    return Trainee(network, optimizer, rate, epochs=flags.epochs, batch_size=flags.batch_size)


@functools.cache  # equal settings then share their compilations
def _optimizer(name: str, rate: float) -> Any:
    import optax

    return None if name == "sgd" else getattr(optax, name)(rate)
