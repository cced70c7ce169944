"""Checks on hyperparameters that learners share."""

import math

import jax

from jaxsec.errors import InputError

# With no regularisation, a fit need not have one answer, or any.
_ALMOST_NONE = {
    ("C", math.inf): ", such as 1e4 for almost no regularisation",
    ("alpha", 0.0): ", such as 1e-4 for almost no regularisation",
}


def positive(name: str, value: float) -> float:
    """`value`, unless it is a number that cannot be a regularisation strength or a width."""
    if isinstance(value, jax.core.Tracer):
        return value
    if not 0 < value < math.inf:
        cure = _ALMOST_NONE.get((name, value), "")
        raise InputError(f"{name} is {value}; give a finite number above 0{cure}.")
    return float(value)
