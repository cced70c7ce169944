"""`jaxsec backdoor`."""

import argparse
import dataclasses
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from jaxsec.cli import runtime
from jaxsec.cli.values import bounds, listed
from jaxsec.errors import InputError

if TYPE_CHECKING:
    from jaxsec.core import Network
    from jaxsec.data import Dataset


def add_command(commands: Any) -> None:
    summary = "measure whether correctly labelled images can plant an invisible trigger"
    parser = commands.add_parser("backdoor", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=run)
    parser.add_argument("data", metavar="DATA", help="class folders, an .npz file, or digits")
    runtime.add_shared_flags(parser)

    add = parser.add_argument_group("the attack").add_argument
    add("--source", required=True, metavar="CLASS[,CLASS]", help="whose images carry the trigger")
    add("--target", required=True, metavar="CLASS", help="what they should be read as")
    add("--trigger", type=listed, help="invisible (the default), patch, or invisible,patch")
    add("--trigger-epsilon", **_EPSILONS, help="default: 4/255 of the range; a list gives a curve")
    add("--poison-epsilon", **_EPSILONS, help="default: 16/255 of the range; or a list")
    add("--poisons", **_COUNT, help="default: 400, or 60%% of the target class if that is fewer")
    add("--bounds", type=bounds, metavar="LOW,HIGH", help="valid values (default: from the data)")
    add("--patch-size", **_COUNT, help="in pixels (default: a quarter of the side)")

    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        default="cnn",
        help="cnn (the default), a timm ResNet's hub name or folder, or MODULE:FACTORY",
    )
    add(
        "--layer",
        metavar="NAME",
        help="where features are matched (default: the last layer's input)",
    )
    add("--image-size", **_COUNT, help="what a ResNet scales images to (default: its own size)")
    add(
        "--training",
        choices=("last-layer", "all-layers", "scratch", "none"),
        help="what is trained on the poison (default: last-layer); none only exports the images",
    )
    add("--C", type=float, help="the last layer's inverse regularisation (default 0.1)")
    add("--epochs", type=float, help="default: 10 from scratch, 3 for all-layers")
    add("--learning-rate", type=float, help="default: 0.003 from scratch, 0.0003 for all-layers")

    add = parser.add_argument_group("search").add_argument
    add(
        "--recipe",
        choices=("strong", "literal"),
        default="strong",
        help="literal is greedy pairing and plain gradient steps, with no refinement",
    )
    add("--steps", **_COUNT, help="of crafting (default: 25, or 500 if literal)")
    add("--refine-steps", **_COUNT, help="default: 20; 0 for none")
    add("--stealth", type=float, help="the weight on leaving clean predictions alone (default 2)")
    add("--triggers", **_COUNT, help="K1: triggered images to craft against, for each source")
    add("--candidates", **_COUNT, help="K2: poison images to craft, for each source")
    add("--selection", choices=("closest", "random"), help="of the poison (default: closest)")
    add(
        "--fresh", **_COUNT, help="the most test images to judge on, for each source (default 1000)"
    )


def _epsilons(text: str) -> list[float]:
    try:
        return [float(Fraction(part)) for part in listed(text)]
    except (ValueError, ZeroDivisionError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 4/255") from None


_EPSILONS: dict[str, Any] = {"type": _epsilons, "metavar": "E"}
_COUNT: dict[str, Any] = {"type": int, "metavar": "N"}


def _model(flags: argparse.Namespace, data: "Dataset") -> "Network":
    from jaxsec import models

    if flags.model != "cnn" and not runtime.names_a_factory(flags.model):
        return models.resnet(flags.model, image_size=flags.image_size, layer=flags.layer)
    if flags.image_size is not None:
        raise InputError("--image-size is for a ResNet; drop it.")
    if flags.model == "cnn":
        return models.cnn(data, layer=flags.layer)
    return runtime.load_factory(flags.model, data, layer=flags.layer)


def run(flags: argparse.Namespace) -> None:
    from jaxsec.report import folder

    folder.check(flags.out, overwrite=flags.overwrite)
    mesh = runtime.start_jax(flags, quick_compile=False, every_core=True)

    import jax

    from jaxsec import backdoor, data

    literal = flags.recipe == "literal"
    recipe = backdoor.Recipe.literal() if literal else backdoor.Recipe()
    if flags.steps is not None:
        recipe = dataclasses.replace(recipe, steps=flags.steps)
    given = {
        field.name: value
        for field in dataclasses.fields(backdoor.Config)
        if (value := getattr(flags, field.name)) is not None
    }
    if literal:
        given.setdefault("refine_steps", 0)
    given["recipe"] = recipe
    config = backdoor.Config(**given)
    dataset = data.load(flags.data, seed=flags.seed)
    if flags.source not in dataset.classes.astype(str):  # a class's own name may hold a comma
        config = dataclasses.replace(config, source=listed(flags.source))
    model = _model(flags, dataset)
    runtime.load_page_libraries()
    with runtime.progress_display(flags.quiet) as progress:
        key = jax.random.key(flags.seed)
        report = backdoor.evaluate(key, model, dataset, config, mesh=mesh, progress=progress)
    runtime.finish(report, flags)
