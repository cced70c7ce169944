"""`jaxsec sweep`."""

import argparse
import difflib
import functools
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsec.cli import backdoor, leakage, poison, runtime
from jaxsec.cli.parser import Parser
from jaxsec.errors import InputError

if TYPE_CHECKING:
    from jaxsec.report import Report

_COMMANDS = {"poison": poison, "backdoor": backdoor, "leakage": leakage}
_KEYS = ("command", "points", "metric", "options", "grid")
_MODELS = ("model", "base", "backbone")
_FILES = ("data", *_MODELS, "auxiliary", "training_text", "holdout_text", "canaries")
_OF_THE_RUN = ("help", "out", "overwrite", "devices", "no_cache", "quiet", "fail_above")
_MAX_BYTES = 10_000_000


def add_command(commands: Any) -> None:
    summary = "run a grid of evaluations or initial points; run it again to resume"
    parser = commands.add_parser("sweep", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=run)
    parser.add_argument("config", metavar="CONFIG.toml", help="a command, [options] and a [grid]")
    runtime.add_shared_flags(parser, seeded=False)
    add = parser.add_argument_group("several hosts, which must share DIR").add_argument
    add("--distributed", action="store_true", help="find the others through SLURM or a TPU pod")
    add("--coordinator", metavar="HOST:PORT", help="or: where process 0 listens")
    add("--processes", type=int, metavar="N", help="how many there are, with --coordinator")
    add("--process-id", type=int, metavar="I", help="which this one is, from 0")


class _Cells:
    """Turns the options and one cell into the flags that the command itself would be given."""

    def __init__(self, command: str, options: dict[str, Any], base: Path) -> None:
        commands = Parser(prog="jaxsec").add_subparsers()
        _COMMANDS[command].add_command(commands)
        self._parser, self._options, self._base = commands.choices[command], options, base
        actions = self._parser._actions
        self._actions = {a.dest.lower(): a for a in actions if a.dest not in _OF_THE_RUN}

    def flags(self, cell: dict[str, Any]) -> argparse.Namespace:
        settings = [
            (name, each)
            for name, value in (self._options | cell).items()
            # A prompt may hold a comma, so several are several flags.
            for each in (value if name == "prompt" and isinstance(value, list) else [value])
        ]
        arguments = [self._argument(*setting) for setting in settings]
        return self._parser.parse_args(["--out=.", *filter(None, arguments)])

    def spelled(self, name: str) -> str:
        """As the command spells it, such as `C`."""
        return self._actions[name].dest if name in self._actions else name

    def files(self, cell: dict[str, Any]) -> Iterator[Path]:
        flags = vars(self.flags(cell))
        for value in filter(None, map(flags.get, _FILES)):
            for path in (Path(value), Path(value.rpartition(":")[0] or value)):
                if path.exists() and path.is_absolute():
                    yield path

    def _argument(self, name: str, value: Any) -> str | None:
        if (name := name.lower()) not in self._actions:
            near = difflib.get_close_matches(name, self._actions, 1)
            cure = f"did you mean {near[0]!r}?" if near else f"see `{self._parser.prog} --help`."
            raise InputError(f"A sweep has no option {name!r}; {cure}")
        action = self._actions[name]
        if action.nargs == 0:
            if not isinstance(value, bool):
                raise InputError(f"{name} is {value!r}; give true or false.")
            return dict(enumerate(action.option_strings)).get(0 if value else 1)
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        # Files are found beside the configuration. The rest are names, such as `digits`.
        if name in _FILES and any(
            (self._base / t).exists() for t in (text, text.rpartition(":")[0] or text)
        ):
            text = str(self._base / text)
        return f"{action.option_strings[0]}={text}" if action.option_strings else text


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
    lowered = {name.lower().replace("-", "_"): value for name, value in table.items()}
    if len(lowered) < len(table):
        raise InputError(f"Two of {', '.join(table)} are the same name; keep one.")
    return lowered


def _join_hosts(flags: argparse.Namespace) -> None:
    manual = flags.coordinator, flags.processes, flags.process_id
    if not flags.distributed and manual == (None, None, None):
        return
    import jax

    # Processes meet only in the folder, so they need no transport between CPUs.
    jax.config.update("jax_cpu_collectives_implementation", None)
    if manual == (None, None, None):
        try:
            return jax.distributed.initialize()
        except ValueError:
            raise InputError("No cluster was found; give --coordinator instead.") from None
    if None in manual or not 0 <= flags.process_id < flags.processes:
        raise InputError("Give --coordinator, --processes and a --process-id below it, together.")
    return jax.distributed.initialize(
        *manual, cluster_detection_method="deactivate", coordinator_bind_address=flags.coordinator
    )


def _is_a_pair(cell: dict[str, Any]) -> bool:
    return "source" not in cell or str(cell["source"]) != str(cell.get("target"))


def run(flags: argparse.Namespace) -> int:
    path = Path(flags.config)
    config = _read(path)
    name, options, grid = config["command"], config["options"], config["grid"]
    if flags.fail_above is not None and "points" in config:
        raise InputError("--fail-above needs whole evaluations to judge; drop it, or points.")
    command, cells = _COMMANDS[name], _Cells(name, options, path.absolute().parent)
    grid = {cells.spelled(axis): values for axis, values in grid.items()}
    mesh = runtime.start_jax(
        flags,
        quick_compile=False,
        every_core=name != "poison" or "points" in config,
        join=_join_hosts,
    )

    from jaxsec import sweep
    from jaxsec.sweep.grid import cells as every_cell

    def wanted(cell: dict[str, Any]) -> bool:
        return _is_a_pair(options | cell)

    files = dict.fromkeys(file for cell in every_cell(grid, wanted) for file in cells.files(cell))
    if inside := [file for file in files if Path(flags.out).absolute().is_relative_to(file)]:
        raise InputError(f"{flags.out} is inside the input {inside[0]}; choose another folder.")
    inputs = {"command": name, "options": options, "files": list(files)}

    def evaluate(inputs: object, **cell: Any) -> "Report":
        return command.evaluate(cells.flags(cell), mesh, None)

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
