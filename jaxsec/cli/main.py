"""The `jaxsec` command."""

import argparse
import io
import sys
from collections.abc import Sequence

import jaxsec
from jaxsec.cli import backdoor, inputs, leakage, poison, sweep
from jaxsec.cli.parser import Parser
from jaxsec.errors import InputError, is_out_of_memory, printable

BAD_INPUT = 2
INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="jaxsec", description="Test your own models before someone else does.")
    parser.add_argument("--version", action="version", version=f"jaxsec {jaxsec.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for command in (poison, backdoor, leakage, sweep):
        command.add_command(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not spell every name
    try:
        flags = _parser().parse_args(argv)
        return flags.run(flags)
    except (InputError, OSError) as error:
        print(f"jaxsec: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print("jaxsec: out of memory; use less data or a smaller model.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("jaxsec: interrupted.", file=sys.stderr)
        return INTERRUPTED
    finally:
        inputs.forget()
