"""Data sets from tables, arrays, image folders, text and built-in names."""

from jaxsec.core.dataset import Dataset
from jaxsec.data.arrays import from_arrays
from jaxsec.data.loading import load
from jaxsec.data.tables import TableOptions
from jaxsec.data.text import load_corpus

__all__ = ["Dataset", "TableOptions", "from_arrays", "load", "load_corpus"]
