"""Can correctly labelled, invisibly changed images plant an invisible trigger?"""

from jaxsec.lazy import exports_of_stub

__getattr__, __dir__, __all__ = exports_of_stub(__name__, __file__)
