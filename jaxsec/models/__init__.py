"""Learners and networks: the models that evaluations attack."""

from jaxsec.lazy import exports_of_stub

# Flax takes a second to import, and the convex learners do not need it.
__getattr__, __dir__, __all__ = exports_of_stub(__name__, __file__)
