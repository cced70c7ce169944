"""The ways in which a model's owner trains it. Each is one file."""

from jaxsec.trainers.convex import Convex
from jaxsec.trainers.estimator import Estimator
from jaxsec.trainers.function import Function
from jaxsec.trainers.last_layer import LastLayer
from jaxsec.trainers.minibatch import Minibatch

__all__ = ["Convex", "Estimator", "Function", "LastLayer", "Minibatch"]
