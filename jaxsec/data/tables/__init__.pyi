from .files import named_rows as named_rows
from .options import TableOptions as TableOptions
from .reading import from_frame as from_frame
from .reading import read_table as read_table
from .stored import is_frame as is_frame
