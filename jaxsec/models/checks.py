"""Checks on hyperparameters that learners share."""

import math

import jax

from jaxsec.errors import InputError


def positive(name: str, value: float) -> float:
    """`value`, unless it is a number that cannot be a regularisation strength or a width."""
    if isinstance(value, jax.core.Tracer):
        return value
    if not 0 < value < math.inf:
        raise InputError(f"{name} is {value}; give a finite number above 0.")
    return float(value)
