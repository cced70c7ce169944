"""`jaxsec backdoor`."""

import argparse
import dataclasses
import functools
from collections.abc import Hashable
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from jaxsec.cli import inputs, runtime
from jaxsec.errors import InputError
from jaxsec.settings import bounds, listed

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxsec.core import Network
    from jaxsec.report import Report
    from jaxsec.runtime.runner import Progress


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
    add("--bfloat16", action="store_true", help="craft in it; models are still judged in float32")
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


def run(flags: argparse.Namespace) -> int:
    if flags.fail_above is not None and flags.training == "none":
        raise InputError("--fail-above needs a trained model to judge; drop --training none.")
    return runtime.run_once(flags, evaluate, quick_compile=False, every_core=True)


@functools.lru_cache(1)
def _kept_network(*settings: Hashable) -> list["Network"]:
    """Holds the network that these settings train, so that a sweep trains it once."""
    return []


def evaluate(flags: argparse.Namespace, mesh: "Mesh", progress: "Progress | None") -> "Report":
    import jax

    from jaxsec import backdoor

    literal = flags.recipe == "literal"
    recipe = backdoor.Recipe.literal() if literal else backdoor.Recipe()
    steps = recipe.steps if flags.steps is None else flags.steps
    recipe = dataclasses.replace(recipe, steps=steps, bfloat16=flags.bfloat16)
    given = {
        field.name: value
        for field in dataclasses.fields(backdoor.Config)
        if (value := getattr(flags, field.name)) is not None
    }
    if literal:
        given.setdefault("refine_steps", 0)
    given["recipe"] = recipe
    config = backdoor.Config(**given)
    dataset = inputs.dataset(flags.data, seed=flags.seed)
    if flags.source not in dataset.classes.astype(str):  # a class's own name may hold a comma
        config = dataclasses.replace(config, source=listed(flags.source))
    model = inputs.network(flags.model, dataset, flags.layer, flags.image_size)
    kept = _kept_network(dataset, model.forward, flags.seed, flags.epochs, flags.learning_rate)
    runtime.load_page_libraries()
    key, model = jax.random.key(flags.seed), kept[0] if kept else model
    report = backdoor.evaluate(key, model, dataset, config, mesh=mesh, progress=progress)
    kept[:] = [report.models["network"]]
    return report
