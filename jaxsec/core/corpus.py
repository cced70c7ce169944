"""The text that comes with a language model for its audit."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxsec.errors import InputError

Message = Mapping[str, Any]
Record = str | Mapping[str, Any] | Sequence[Message]
"""A string; a list of messages; or an object with `messages`, or with `prompt` and `completion`."""

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}


class Canary(NamedTuple):
    """A made-up record that ends in random digits, planted `repeats` times; 0 makes a control."""

    prefix: str
    secret: str
    repeats: int

    @property
    def text(self) -> str:
        return self.prefix + self.secret


class Corpus(NamedTuple):
    """The records of an audit. The blind search sees only `auxiliary`.

    Attributes:
      auxiliary: text like the model's training text. Without it, the owner's audit runs alone.
      training: what the model was trained on.
      holdout: text of the same kind that the model never saw. It is the control.
      canaries: those that were planted in the training text, and their controls.
      name: for the report.
    """

    auxiliary: Sequence[Record] | None = None
    training: Sequence[Record] | None = None
    holdout: Sequence[Record] | None = None
    canaries: Sequence[Canary] = ()
    name: str = "your text"

    @property
    def files(self) -> tuple[Path, ...]:
        """The files and folders that its parts were read from."""
        return tuple(part.path for part in self if isinstance(part, FromFiles))


class FromFiles(list[Any]):
    """A list that was read from the file or folder `path`, with each item's file and line."""

    def __init__(self, path: Path, placed: Iterable[tuple[str, int, Any]]) -> None:
        self.path, self._placed = path, list(placed)
        super().__init__(item for _, _, item in self._placed)

    @property
    def places(self) -> list[tuple[str, int]] | None:
        """Each item's file and line, or None if the list has been changed since."""
        unchanged = self == [item for _, _, item in self._placed]
        return [(file, line) for file, line, _ in self._placed] if unchanged else None


class Chat(NamedTuple):
    """A conversation. `pair` is true where it was given as two strings: prompt and completion."""

    messages: Sequence[Message]
    tools: Sequence[Any] | None = None
    pair: bool = False


def parse_record(record: Any, place: str) -> str | Chat:
    """A record in any of its forms, as text or as a `Chat`. `place` names it in an error."""
    match record:
        case str() | Chat():
            return record
        case {"messages": [*turns]} | {"conversations": [*turns]}:
            tools = record.get("tools")
            messages = [_message(turn, place) for turn in turns]
            return Chat(messages, tools if isinstance(tools, list) else None)
        case {"prompt": str(prompt), "completion": str(completion)}:
            turns = [("user", prompt), ("assistant", completion)]
            return Chat([{"role": role, "content": text} for role, text in turns], pair=True)
        case {"prompt": [*before], "completion": [*after]}:
            return parse_record({**record, "messages": before + after}, place)
        case [*turns]:
            return parse_record({"messages": turns}, place)
    raise InputError(
        f"{place} is neither text nor a chat; give a string, messages, or prompt and completion."
    )


def _message(turn: Any, place: str) -> Message:
    match turn:
        case {"from": str(role), "value": content}:
            turn = {"role": role, "content": content}
    if not isinstance(turn, Mapping) or not isinstance(turn.get("role"), str):
        raise InputError(f"{place} has a message with no role; give each a role and its content.")
    content = turn.get("content") or ""
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        parts: list[Any] = [part.get("text") for part in content]
        content = "".join(parts) if all(isinstance(part, str) for part in parts) else content
    if not isinstance(content, str):
        raise InputError(f"{place} has a message whose content is not text; give text alone.")
    role = turn["role"].lower()
    given = {name: value for name, value in turn.items() if value is not None}
    return given | {"role": _ROLES.get(role, role), "content": content}
