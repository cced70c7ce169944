"""A model's chat template, rendered in Jinja's sandbox to the text that transformers gives."""

import dataclasses
import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox

from jaxsec.errors import InputError
from jaxsec.models import weights

_REASONING = "reasoning_content", "thinking", "reasoning"


@dataclasses.dataclass(frozen=True, eq=False)
class JinjaChat:
    """Chat templates by name, with the special tokens that they may refer to."""

    templates: Mapping[str, str]
    special_tokens: Mapping[str, str]

    def __call__(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = False,
        **variables: Any,
    ) -> str:
        """The conversation as the model reads it.

        Args:
          messages: each with a `role` and a `content`.
          add_generation_prompt: whether to end with the opening of the assistant's next turn.
          **variables: for the template, such as `tools`, `documents` or `enable_thinking`.
            `chat_template` chooses among named templates.
        """
        variables = {"tools": None, "documents": None, **self.special_tokens, **variables}
        for_tools = variables["tools"] is not None and "tool_use" in self.templates
        name = variables.pop("chat_template", None) or ("tool_use" if for_tools else "default")
        if name not in self.templates:
            raise InputError(
                f"The model has no chat template named {name!r}, only {', '.join(self.templates)}; "
                "save the one that it was trained with as chat_template.jinja."
            )
        try:
            turns = [_as_templates_expect(message) for message in messages]
            return _compile(self.templates[name]).render(
                _plain(variables), messages=turns, add_generation_prompt=add_generation_prompt
            )
        except Exception as error:  # a template is a program, and can raise anything
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise InputError(
                f"The model's chat template failed ({cause}); give the conversation as the model "
                "was trained on it, or its rendered text."
            ) from None


def read_chat(folder: Path, special_tokens: Mapping[str, str]) -> JinjaChat | None:
    """The folder's templates: its own files, or else the tokenizer's, or else a processor's."""
    files = {"default": folder / "chat_template.jinja"}
    files |= {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    found: Any = {name: weights.read_text(path) for name, path in files.items() if path.is_file()}
    for name in ("tokenizer_config.json", "chat_template.json"):
        found = found or weights.read_optional(folder / name).get("chat_template")
    if isinstance(found, list):
        found = {each.get("name"): each.get("template") for each in found if isinstance(each, dict)}
    if not found:
        return None
    return JinjaChat(found if isinstance(found, dict) else {"default": found}, special_tokens)


def _plain(value: Any) -> Any:
    """A copy in JSON's types: the sandbox would let a template call other objects' methods."""

    def convert(other: Any) -> Any:
        if isinstance(other, Mapping):
            return dict(other)
        return other.tolist() if hasattr(other, "tolist") else str(other)

    return json.loads(json.dumps(value, default=convert))


def _as_templates_expect(message: Mapping[str, Any]) -> dict[str, Any]:
    """Without empty fields, and with any reasoning under both names that templates read."""
    turn = {key: value for key, value in _plain(message).items() if value is not None}
    for reasoning in (turn[key] for key in _REASONING if key in turn):
        return {"thinking": reasoning, **turn, "reasoning_content": reasoning}
    return turn


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, *layout: Any, **named: Any) -> str:
    """Unlike Jinja's own filter, this escapes no HTML and keeps the order of keys."""
    named |= dict(zip(("indent", "separators", "sort_keys"), layout, strict=False))
    return json.dumps(value, ensure_ascii=ensure_ascii, **named)


@functools.lru_cache(16)
def _compile(source: str) -> jinja2.Template:
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return sandbox.from_string(source)
