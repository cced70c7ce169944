"""The one exception that jaxsec raises on purpose, and safe printing of messages."""


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the cure."""


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out so that none can drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
