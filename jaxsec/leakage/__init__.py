"""How much of its training text a language model gives away, and to whom."""

import lazy_loader

# `jaxsec --help` reads `Config`, and must not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
