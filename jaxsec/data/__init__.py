"""Data sets from tables, arrays, image folders, text and built-in names."""

from jaxsec.lazy import exports_of_stub

# `--help` reads the settings that are declared here, and must not wait for NumPy or JAX.
__getattr__, __dir__, __all__ = exports_of_stub(__name__, __file__)
