"""One experiment: edit the training set, retrain, and compare with a control."""

from jaxsec.lazy import exports_of_stub

__getattr__, __dir__, __all__ = exports_of_stub(__name__, __file__)
