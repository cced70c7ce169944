"""Kinds of flag value that several commands take."""

import argparse


def listed(text: str) -> list[str]:
    return text.split(",")


def bounds(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not two numbers such as 0,1") from None
    return low, high
