"""Data sets from tables, arrays, image folders, text and built-in names."""

import lazy_loader

# `--help` reads the settings that are declared here, and must not wait for NumPy or JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
