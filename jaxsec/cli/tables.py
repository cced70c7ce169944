"""The flags that say how a table is read."""

import argparse

from jaxsec import settings
from jaxsec.data.tables import TableOptions


def add_flags(parser: argparse.ArgumentParser) -> None:
    settings.add_flags(parser, TableOptions, "tables; columns are named, or numbered from 0")


def options(flags: argparse.Namespace) -> TableOptions:
    return settings.from_flags(TableOptions, flags)
