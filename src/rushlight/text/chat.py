"""Renders a chat template as transformers does: in a sandbox, since it is a stranger's code."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rushlight.errors import FormatError, InputError

_FIRST_SAFE_VERSION = (3, 1, 6)  # earlier sandboxes have published escapes


class _RefusalError(Exception):
    """The template itself rejects the conversation."""


class _GenerationBlocks(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


def _refuse(message: str) -> NoReturn:
    raise _RefusalError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter would escape for HTML, and sort the keys."""
    layout = {key: options[key] for key in ("separators", "sort_keys") if key in options}
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **layout)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        version = tuple(int(part) for part in jinja2.__version__.split(".")[:3] if part.isdigit())
        if version < _FIRST_SAFE_VERSION:
            raise ImportError(
                f"Jinja {jinja2.__version__} cannot contain a chat template safely. "
                "Upgrade it: pip install --upgrade jinja2"
            )
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationBlocks]
        )
        environment.filters["tojson"] = _to_json
        names = {
            **special_tokens,
            "raise_exception": _refuse,
            "strftime_now": lambda pattern: datetime.datetime.now().strftime(pattern),
        }
        try:
            self._template = environment.from_string(source, names)
        except jinja2.TemplateError as error:
            raise FormatError(f"The model's chat template is not valid Jinja: {error}") from error

    def render(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
        try:
            return self._template.render(
                {"add_generation_prompt": False, "tools": None, "documents": None, **variables},
                messages=messages,
            )
        except _RefusalError as error:
            raise InputError(f"The model's chat template refuses these messages: {error}") from None
        except jinja2.exceptions.SecurityError as error:
            raise FormatError(
                f"The model's chat template tries to leave its sandbox, and was stopped: {error}"
            ) from error
        except Exception as error:
            raise InputError(
                f"The model's chat template fails on these messages: {error!r}"
            ) from error
