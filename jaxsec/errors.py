"""The one kind of exception that jaxsec raises on purpose, and safe printing of messages."""

import contextlib
import re
from collections.abc import Iterator

_NO_MEMORY = re.compile("RESOURCE_EXHAUSTED|[Oo]ut of memory|can't allocate memory")


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the cure."""


class TooLittleMemory(InputError):
    """A job was refused because the memory that it needs is not free now."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether the host or a device ran short, here or in what caused this error."""
    if error is None:
        return False
    if isinstance(error, MemoryError | TooLittleMemory):
        return True
    said = isinstance(error, RuntimeError | ValueError) and _NO_MEMORY.search(str(error))
    return bool(said) or is_out_of_memory(error.__cause__ or error.__context__)


def in_brief(error: Exception) -> str:
    """What the user's own code raised, in one line."""
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return kind + str(error).strip().partition("\n")[0][:300]


@contextlib.contextmanager
def users_code(problem: str, cure: str) -> Iterator[None]:
    """Turns whatever the block raises into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{problem} ({in_brief(error)}); {cure}.") from error


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out so that none can drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
