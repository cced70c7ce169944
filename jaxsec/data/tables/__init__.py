"""Data sets from tables, and poison written back in the table's own form."""

from jaxsec.lazy import exports_of_stub

__getattr__, __dir__, __all__ = exports_of_stub(__name__, __file__)
