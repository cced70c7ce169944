"""`jaxsec backdoor`."""

import argparse
import dataclasses
import functools
import sys
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsec import attacks, defences, settings
from jaxsec.backdoor.config import WHOLE_NETWORK, Config
from jaxsec.cli import inputs, runtime
from jaxsec.cli.poison import image_size_setting
from jaxsec.errors import InputError
from jaxsec.settings import setting

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxsec.core import Network
    from jaxsec.report import Report
    from jaxsec.runtime.runner import Progress


@dataclasses.dataclass(frozen=True)
class _Model:
    model: str = setting(
        "cnn",
        "cnn, mlp, a pretrained model's hub name or folder, or MODULE:FACTORY",
        metavar="NAME",
    )
    layer: str | None = setting(
        None, "where features are matched (default: the last layer's input)", metavar="NAME"
    )
    image_size: int | None = image_size_setting()

    def __post_init__(self) -> None:
        settings.check(self)


def add_command(commands: Any) -> None:
    summary = "measure whether correctly labelled images can plant an invisible trigger"
    parser = commands.add_parser(
        "backdoor",
        help=summary,
        description=f"{summary.capitalize()}.",
        epilog=f"Attacks: {attacks.BUILT_IN}. Defences: {defences.BUILT_IN}.",
    )
    parser.set_defaults(run=run)
    parser.add_argument("data", metavar="DATA", help="class folders, an .npz file, or digits")
    runtime.add_shared_flags(parser)
    settings.add_flags(parser, _Model, "the model")
    settings.add_flags(parser, Config)


def run(flags: argparse.Namespace) -> int:
    if flags.fail_above is not None and flags.training == "none":
        raise InputError("--fail-above needs a trained model to judge; drop --training none.")
    return runtime.run_once(flags, evaluate)


@functools.lru_cache(1)
def _kept_network(*settings: Hashable) -> list["Network"]:
    """Holds the network that these settings train, so that a sweep trains it once."""
    return []


def evaluate(flags: argparse.Namespace, mesh: "Mesh", progress: "Progress | None") -> "Report":
    import jax

    from jaxsec import backdoor

    config, chosen = _config(flags), settings.from_flags(_Model, flags)
    dataset = inputs.dataset(flags.data, seed=flags.seed, image_size=chosen.image_size)
    model = inputs.network(chosen.model, dataset, chosen.layer, chosen.image_size)
    recipe = (str(getattr(config, name)) for name in ("epochs", "learning_rate", *WHOLE_NETWORK))
    kept = _kept_network(dataset, model.forward, flags.seed, *recipe)
    runtime.load_page_libraries()
    key, model = jax.random.key(flags.seed), kept[0] if kept else model
    report = backdoor.evaluate(key, model, dataset, config, mesh=mesh, progress=progress)
    kept[:] = [report.models["network"]]
    return report


def _config(flags: argparse.Namespace) -> Config:
    if not inputs.names_a_factory(flags.training or ""):
        return settings.from_flags(Config, flags)
    from jaxsec.models.adapters.factories import find

    sys.path.append(str(Path.cwd()))  # as with `python -m`
    return settings.from_flags(Config, flags, training=find(flags.training))
