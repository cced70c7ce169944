"""Kinds of flag value that several commands take."""

import argparse


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**32:
        raise argparse.ArgumentTypeError(f"give a whole number from 0 to {2**32 - 1}")
    return int(text)


def rate(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= value < 1:  # a bare 5 would pass every run
        raise argparse.ArgumentTypeError(f"{text} is not a rate below 1, such as 0.05 or 5%")
    return value
