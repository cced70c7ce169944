"""Pure-functional JAX kernels for testing your own models before someone else does."""

import importlib
from types import ModuleType

__version__ = "0.2.0"
__all__ = [
    "attacks",
    "backdoor",
    "core",
    "data",
    "defences",
    "experiment",
    "goals",
    "leakage",
    "models",
    "poisoning",
    "report",
    "sweep",
    "trainers",
]


def __getattr__(name: str) -> ModuleType:
    # Subpackages load on first use, so that `jaxsec --help` does not wait for JAX.
    if name in __all__:
        return importlib.import_module(f"jaxsec.{name}")
    raise AttributeError(f"module 'jaxsec' has no attribute {name!r}")
