"""Learners and networks: the models that evaluations attack."""

import lazy_loader

# Flax takes a second to import, and the convex learners do not need it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
