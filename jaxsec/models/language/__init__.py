"""Causal language models for the leakage audit."""

from jaxsec.models.language.loading import create, load

__all__ = ["create", "load"]
