"""Other libraries, and PyTorch loops, doing the same work as jaxsec."""

import jax
import torch

# PyTorch runs where JAX does, if it can.
DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


def finished(tensor):
    """As an array on the host, so that its time covers all of its work."""
    return tensor.detach().cpu().numpy()
