"""The `jaxsec` command."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from absl.flags import argparse_flags

import jaxsec
from jaxsec.cli import backdoor, leakage, poison
from jaxsec.errors import InputError, printable

BAD_INPUT = 2
INTERRUPTED = 130


class _Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: object) -> None:
        super().__init__(inherited_absl_flags=None, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxsec", description="Test your own models before someone else does.")
    parser.add_argument("--version", action="version", version=f"jaxsec {jaxsec.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for command in (poison, backdoor, leakage):
        command.add_command(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        flags = _parser().parse_args(argv)
        flags.run(flags)
    except (InputError, OSError) as error:
        print(f"jaxsec: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("jaxsec: interrupted.", file=sys.stderr)
        return INTERRUPTED
    return 0
