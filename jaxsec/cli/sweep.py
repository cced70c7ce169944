"""`jaxsec sweep`."""

import argparse
import functools
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsec.cli import backdoor, hosts, leakage, poison, runtime, sources
from jaxsec.cli.cells import Cells, key
from jaxsec.errors import InputError
from jaxsec.settings import rate

if TYPE_CHECKING:
    from jaxsec.report import Report
    from jaxsec.sweep.identity import Command

_COMMANDS = {"poison": poison, "backdoor": backdoor, "leakage": leakage}
_KEYS = ("command", "points", "metric", "options", "grid")
_MAX_BYTES = 10_000_000


def add_command(commands: Any) -> None:
    summary = "run a grid of evaluations or initial points; run it again to resume"
    parser = commands.add_parser("sweep", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=run)
    parser.add_argument("config", metavar="CONFIG.toml", help="a command, [options] and a [grid]")
    runtime.add_shared_flags(parser, seeded=False)
    parser.add_argument(
        "--fail-above-membership",
        type=rate,
        metavar="RATE",
        help="for leakage: the second gate, as in `jaxsec leakage`",
    )
    hosts.add_flags(parser)


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES:,} bytes; give a sweep's TOML file.")
    try:
        config = _lowered(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8 ({error}); correct it.") from None
    if unknown := sorted(set(config) - set(_KEYS)):
        raise InputError(f"{path} sets {unknown[0]!r}; put options under [options] or [grid].")
    config["command"] = str(config.get("command")).lower()
    if config["command"] not in _COMMANDS:
        raise InputError(
            f"{path} names no command that jaxsec has; set command to poison, backdoor or leakage."
        )
    for table in ("options", "grid"):
        if not isinstance(config.setdefault(table, {}), dict):
            raise InputError(f"{table} is not a table; write it as [{table}].")
        config[table] = _lowered(config[table])
    if both := sorted(config["options"].keys() & config["grid"].keys()):
        raise InputError(f"{both[0]} is under both [options] and [grid]; keep one.")
    if "points" in config and (config["command"] != "poison" or type(config["points"]) is not int):
        raise InputError("points counts the initial points of poison; give a whole number.")
    return config


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {key(name): value for name, value in table.items()}
    if len(lowered) < len(table):
        raise InputError(f"Two of {', '.join(table)} are the same name; keep one.")
    return lowered


def _is_a_pair(cell: dict[str, Any]) -> bool:
    return "source" not in cell or str(cell["source"]) != str(cell.get("target"))


def _inputs(name: str, options: dict[str, Any], every: list[argparse.Namespace]) -> "Command":
    """All that the cells with these flags would read."""
    from jaxsec.sweep.identity import Command

    values = tuple(dict.fromkeys(value for flags in every for value in sources.given(flags)))
    for flag, text in values:
        if flag in sources.DATA and not (Path(text).exists() or sources.is_built_in(text)):
            raise InputError(
                f"{flag} is {text}, which is neither beside the configuration nor in the working "
                "directory; check the path."
            )
    read = sources.reading(values)
    distinct = {(sources.given(f), getattr(f, "revision", None)): f for f in every}.values()
    models = dict.fromkeys(model for flags in distinct for model in sources.pretrained(name, flags))
    files = [*read.named, *read.modules, *(model for model in models if isinstance(model, Path))]
    revisions = [model for model in models if isinstance(model, str)]
    beside = [path for path in dict.fromkeys(read.named) if path.is_absolute()]
    settings = {"command": name, "options": options}
    return Command(settings, list(dict.fromkeys(files)), revisions, read.texts, beside)


def run(flags: argparse.Namespace) -> int:
    runtime.spare_the_collector()
    from jaxsec import sweep
    from jaxsec.sweep.grid import cells as every_cell

    path = Path(flags.config)
    config = _read(path)
    name, options, grid = config["command"], config["options"], config["grid"]
    if "points" in config and any(getattr(flags, gate) is not None for gate in runtime.GATES):
        raise InputError("--fail-above needs whole evaluations to judge; drop it, or points.")
    if flags.fail_above_membership is not None and name != "leakage":
        raise InputError(f"--fail-above-membership is for leakage, and not {name}; drop it.")
    command = _COMMANDS[name]
    cells = Cells(command, options, path.absolute().parent)
    grid = {cells.spelled(axis): values for axis, values in grid.items()}

    def wanted(cell: dict[str, Any]) -> bool:
        return _is_a_pair(options | cell)

    every = list(map(cells.flags, every_cell(grid, wanted)))
    # A process has one set of XLA flags. Where cells differ, the slow ones, networks, get it.
    each = (runtime.jax_settings(name, cell) for cell in every)
    settings = min(each, key=lambda one: one["quick_compile"])
    if "points" in config:
        settings = {"quick_compile": False, "every_core": True}
    mesh = runtime.start_jax(flags, **settings, join=hosts.join)
    inputs = _inputs(name, options, every)

    def evaluate(inputs: object, **cell: Any) -> "Report":
        given = cells.flags(cell)
        if runtime.jax_settings(name, given) != settings and runtime.quick_compile_flags():
            return cells.run_apart(cell, flags)
        return command.evaluate(given, mesh, None)

    def prepare(inputs: object, **cell: Any) -> Any:
        return poison.point_search(cells.flags(cell))

    start = functools.partial(
        sweep.run, evaluate, inputs, grid, where=wanted, metric=config.get("metric")
    )
    if "points" in config:
        start = functools.partial(
            sweep.run_points, prepare, inputs, config["points"], grid=grid, mesh=mesh
        )
    with runtime.progress_display(flags.quiet) as progress:
        report = start(flags.out, name=path.name, overwrite=flags.overwrite, progress=progress)
    if report.statuses["rows"].keys() == {"failed"}:
        raise InputError(f"Every row failed: {next(iter(report.details['errors']))}")
    return runtime.announce(report, flags)
