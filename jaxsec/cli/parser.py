"""A parser whose errors are one line, like every other bad input."""

from typing import NoReturn

from absl.flags import argparse_flags

from jaxsec.errors import InputError


class Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: object) -> None:
        super().__init__(inherited_absl_flags=None, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`.")
