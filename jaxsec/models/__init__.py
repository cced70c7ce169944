"""Learners and networks: the models that evaluations attack."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxsec.models.backbone import frozen_backbone
from jaxsec.models.linear import logistic, ridge
from jaxsec.models.smooth import cross_entropy, differentiable
from jaxsec.models.svm import linear_svm, rbf_svm

if TYPE_CHECKING:
    from jaxsec.models.factories import from_factory
    from jaxsec.models.linen import from_linen
    from jaxsec.models.networks import cnn, mlp
    from jaxsec.models.nnx import from_nnx
    from jaxsec.models.resnets import resnet

__all__ = [
    "cnn",
    "cross_entropy",
    "differentiable",
    "from_factory",
    "from_linen",
    "from_nnx",
    "frozen_backbone",
    "linear_svm",
    "logistic",
    "mlp",
    "rbf_svm",
    "resnet",
    "ridge",
]
_NEED_FLAX = {
    "cnn": "networks",
    "from_factory": "factories",
    "from_linen": "linen",
    "from_nnx": "nnx",
    "mlp": "networks",
    "resnet": "resnets",
}


def __getattr__(name: str) -> Any:
    # Flax takes a second to import, and the convex learners do not need it.
    if name in _NEED_FLAX:
        return getattr(importlib.import_module(f"{__name__}.{_NEED_FLAX[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
