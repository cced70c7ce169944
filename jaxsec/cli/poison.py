"""`jaxsec poison`."""

import argparse
from typing import TYPE_CHECKING, Any

from jaxsec.cli import runtime
from jaxsec.cli.values import bounds, listed

if TYPE_CHECKING:
    from jaxsec.core import Learner

_HYPERPARAMETERS = {
    "logistic": ("C",),
    "ridge": ("alpha",),
    "linear-svm": ("C",),
    "rbf-svm": ("C", "gamma"),
}


def add_command(commands: Any) -> None:
    summary = "measure how much damage a few crafted training rows do"
    parser = commands.add_parser("poison", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=run)
    parser.add_argument(
        "data", metavar="DATA", help="digits, an .npz file, a table, or class folders"
    )
    runtime.add_shared_flags(parser)

    add = parser.add_argument_group("model, as in scikit-learn").add_argument
    add("--model", choices=_HYPERPARAMETERS, default="logistic", help="default: logistic")
    add("--C", type=float, help="for logistic and the SVMs (default 1)")
    add("--alpha", type=float, help="for ridge (default 1)")
    add("--gamma", type=float, help="for rbf-svm (default 0.01)")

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

    add = parser.add_argument_group("tables; columns are named, or numbered from 0").add_argument
    add("--label", default=-1, metavar="COLUMN", help="default: the last")
    add("--ignore", **_COLUMNS, help="columns that the model does not see")
    add("--keep", **_COLUMNS, help="columns to use although they look like identifiers")
    add("--categorical", **_COLUMNS, help="columns of numbers that are categories")
    add("--no-standardize", action="store_true", help="use numeric columns as given")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns (default: detect)",
    )

    add = parser.add_argument_group("search").add_argument
    add("--effort", type=float, default=1.0, help="scales the amount of search (default 1)")
    add(
        "--estimator",
        choices=("influence", "curvature-corrected", "implicit"),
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


def _model(flags: argparse.Namespace) -> "Learner":
    from jaxsec import models

    given = {
        name: value
        for name in ("C", "alpha", "gamma")
        if (value := getattr(flags, name)) is not None
    }
    used = _HYPERPARAMETERS[flags.model]
    return getattr(models, flags.model.replace("-", "_"))(
        **{k: v for k, v in given.items() if k in used}
    )


def run(flags: argparse.Namespace) -> None:
    from jaxsec.report import folder

    folder.check(flags.out, overwrite=flags.overwrite)
    mesh = runtime.start_jax(flags)

    import jax

    from jaxsec import data, poisoning

    config = poisoning.Config(
        budget=flags.budget,
        bounds=flags.bounds,
        frozen=flags.frozen,
        max_l2=flags.max_l2,
        max_linf=flags.max_linf,
        effort=flags.effort,
        estimator=flags.estimator,
        label_ascent=flags.label_ascent,
        threshold=flags.threshold,
        rounds=flags.rounds,
    )
    table = data.TableOptions(
        label=flags.label,
        ignore=tuple(flags.ignore),
        keep=tuple(flags.keep),
        categorical=tuple(flags.categorical),
        standardize=not flags.no_standardize,
        header=flags.header,
    )
    model, dataset = _model(flags), data.load(flags.data, table=table, seed=flags.seed)
    runtime.load_page_libraries()
    with runtime.progress_display(flags.quiet) as progress:
        key = jax.random.key(flags.seed)
        report = poisoning.evaluate(key, model, dataset, config, mesh=mesh, progress=progress)
    runtime.finish(report, flags)
