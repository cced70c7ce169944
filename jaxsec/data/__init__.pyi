from .arrays import from_arrays as from_arrays
from .loading import Dataset as Dataset
from .loading import load as load
from .tables import TableOptions as TableOptions
from .tables import from_frame as from_frame
from .text import load_corpus as load_corpus
