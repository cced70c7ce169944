"""Libraries that are needed only when the user brings their kind of model."""

import importlib
from typing import Any

from jaxsec.errors import InputError, in_brief

_TORCH_EXTRA = "'jaxsec[torch]'"
_PACKAGES = {"torch": ("PyTorch", _TORCH_EXTRA), "transformers": ("transformers", _TORCH_EXTRA)}


def require(module: str, purpose: str) -> Any:
    """The imported module, or an `InputError` that says what to install."""
    try:
        return importlib.import_module(module)
    except Exception as error:  # a mismatched installation fails in many ways
        title, package = _PACKAGES.get(module, (module, module))
        raise InputError(
            f"{purpose} needs {title}, which does not import ({in_brief(error)}); run pip install "
            f"{package}."
        ) from None
