"""How much damage can a few crafted training rows do?"""

from jaxsec.lazy import exports_of_stub

__getattr__, __dir__, __all__ = exports_of_stub(__name__, __file__)
