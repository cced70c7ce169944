"""Each cell of a sweep as the command line that it stands for."""

import argparse
import difflib
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jaxsec.cli import runtime, sources
from jaxsec.cli.parser import Parser
from jaxsec.errors import InputError

if TYPE_CHECKING:
    from jaxsec.report import Report


def key(name: str) -> str:
    """One form for the ways to spell an option."""
    return name.lower().lstrip("-").replace("-", "_")


class Cells:
    """Turns the options and one cell into the flags that the command itself would be given."""

    def __init__(self, command: ModuleType, options: dict[str, Any], base: Path) -> None:
        commands, shared = Parser(prog="jaxsec").add_subparsers(), Parser()
        command.add_command(commands)
        runtime.add_shared_flags(shared, seeded=False)
        of_the_run = {*runtime.GATES, *(action.dest for action in shared._actions)}
        [(self._command, self._parser)] = commands.choices.items()
        self._options, self._base = options, base
        self._actions = {
            key(name): action
            for action in self._parser._actions
            if action.dest not in of_the_run
            for name in (action.dest, *action.option_strings)
        }

    def flags(self, cell: dict[str, Any]) -> argparse.Namespace:
        return self._parser.parse_args(["--out=.", *self._arguments(cell)])

    def spelled(self, name: str) -> str:
        """As the command spells it, such as `C`."""
        action = self._actions.get(name)
        return action.dest if action and key(action.dest) == name else name

    def run_apart(self, cell: dict[str, Any], flags: argparse.Namespace) -> "Report":
        """Runs the command in a process of its own, for a cell that sets JAX up in another way."""
        from jaxsec.report import Report

        shared = ["--quiet", *["--no-cache"] * flags.no_cache]
        shared += [f"--devices={flags.devices}"] * bool(flags.devices)
        command = sys.executable, "-P", "-m", "jaxsec", self._command, *self._arguments(cell)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with tempfile.TemporaryDirectory() as out:
            ended = subprocess.run(
                [*command, *shared, f"--out={out}"], env=environment, capture_output=True
            )
            if ended.returncode == 0:
                return Report.load(out)
        if ended.returncode == -getattr(signal, "SIGKILL", 9):
            raise MemoryError("The system killed the cell's process.")
        last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(last_line.removeprefix("jaxsec: "))

    def _arguments(self, cell: dict[str, Any]) -> list[str]:
        settings = (self._options | cell).items()
        return [text for name, value in settings for text in self._spell(key(name), value)]

    def _spell(self, name: str, value: Any) -> list[str]:
        if name not in self._actions:
            near = difflib.get_close_matches(name, self._actions, 1)
            cure = f"did you mean {near[0]!r}?" if near else f"see `{self._parser.prog} --help`."
            raise InputError(f"A sweep has no option {name!r}; {cure}")
        action = self._actions[name]
        if action.nargs == 0:
            if not isinstance(value, bool):
                raise InputError(f"{name} is {value!r}; give true or false.")
            switches = sorted(action.option_strings, key=lambda flag: key(flag) != name)
            return switches[:1] if value else switches[1:2]
        values = list(map(str, value if isinstance(value, list) else [value]))
        # Where a value may hold a comma, as a prompt may, several values are several flags.
        texts = values if type(action) is argparse._AppendAction else [",".join(values)]
        texts = [self._beside(action.dest, text) for text in texts]
        return [f"{action.option_strings[0]}={t}" if action.option_strings else t for t in texts]

    def _beside(self, name: str, text: str) -> str:
        """Files are looked for beside the configuration first. The rest are left as they are."""
        for part in sources.paths_in(name, text, self._base):
            place = str(self._base / Path(part).expanduser()).replace("\\", r"\\")
            text = re.sub(f"(?<![^,:=]){re.escape(part)}(?![^,:])", place, text)
        return text
