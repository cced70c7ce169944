"""Kinds of flag value that several commands take."""

import argparse


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**32:
        raise argparse.ArgumentTypeError(f"give a whole number from 0 to {2**32 - 1}")
    return int(text)
