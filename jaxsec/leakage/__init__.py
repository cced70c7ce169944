"""How much of its training text a language model gives away, and to whom."""

from jaxsec.lazy import exports_of_stub

# `jaxsec --help` reads `Config`, and must not wait for JAX.
__getattr__, __dir__, __all__ = exports_of_stub(__name__, __file__)
