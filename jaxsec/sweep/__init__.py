"""Grids of evaluations and of initial points: in chunks, resumable, and on several hosts."""

from jaxsec.sweep.evaluations import run
from jaxsec.sweep.points import run_points

__all__ = ["run", "run_points"]
