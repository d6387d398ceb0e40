"""The tokenizer and settings that travel in a model's file, read once for each model."""

import threading
import weakref
from functools import cached_property
from typing import TYPE_CHECKING

from rushlight.errors import InputError
from rushlight.extras import require
from rushlight.format.executable.signature import Signature
from rushlight.format.rush import usage
from rushlight.format.rush.usage import Usage
from rushlight.runtime.model import Model
from rushlight.sizes.size_text import upper_bound

if TYPE_CHECKING:
    from rushlight.text.conversation import ChatEncoder


class TextAssets:
    """It holds neither the model nor its file, so that closing the model releases that."""

    def __init__(self, model: Model) -> None:
        attachments = model._attachments()
        if usage.USAGE not in attachments:
            raise InputError(
                "The model has no tokenizer, so it cannot take text. One travels with a model "
                "that is compiled from hf:ORG/NAME or hf:FOLDER."
            )
        self.usage = Usage.decode(attachments[usage.USAGE])
        if usage.TOKENIZER not in attachments:
            raise InputError(
                f"The model (task: {self.usage.task}) has no tokenizer, so it cannot take text. "
                "One travels with a model for text, if its repository or folder has one."
            )
        require("Text", ("tokenizers",), "text")
        from rushlight.text.tokenizing import Tokenizer

        self.tokenizer = Tokenizer(attachments[usage.TOKENIZER].decode())
        self._template = attachments.get(usage.CHAT_TEMPLATE)
        # Held from looking at a language model's cache until the call that relies on it has ended.
        self.lock = threading.Lock()

    @cached_property
    def chat_encoder(self) -> "ChatEncoder":
        if self._template is None:
            raise InputError(
                "The model has no chat template, so it takes only a plain prompt. Leave out "
                "chat, or compile a model that was tuned for it."
            )
        require("Chat", ("jinja2",), "text")
        from rushlight.text.chat import ChatTemplate
        from rushlight.text.conversation import ChatEncoder

        template = ChatTemplate(self._template.decode(), self.usage.special_tokens)
        return ChatEncoder(template, self.tokenizer)

    def special_id(self, role: str) -> int | None:
        token = self.usage.special_tokens.get(role)
        return None if token is None else self.tokenizer.backend.token_to_id(token)


_ASSETS: weakref.WeakKeyDictionary[Model, TextAssets] = weakref.WeakKeyDictionary()


def assets_of(model: Model) -> TextAssets:
    if not isinstance(model, Model):
        raise InputError(
            f"model is a {type(model).__name__}, but must be a Model, as rushlight.load and "
            "Program.load give."
        )
    return _ASSETS.get(model) or _ASSETS.setdefault(model, TextAssets(model))


def checked_text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{name} is a {type(text).__name__}, but must be a string.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name} is not valid Unicode at character {error.start}. Convert it to UTF-8."
        ) from None
    return text


def longest_call(signature: Signature) -> int | None:
    """The most tokens in one call of a method, if it has a plain bound."""
    return upper_bound(signature.inputs[0].shape[-1], signature.constraints)
