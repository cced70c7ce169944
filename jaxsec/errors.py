"""The one exception that jaxsec raises on purpose, and safe printing of messages."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the cure."""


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
