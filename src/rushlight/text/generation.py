"""`generate`: continues a prompt with a compiled language model."""

import numbers
import time
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np

from rushlight.errors import InputError, ShapeError
from rushlight.format.rush.usage import Task
from rushlight.runtime.arrays import Array
from rushlight.runtime.model import Model
from rushlight.text.assets import assets_of, checked_text, longest_call
from rushlight.text.pieces import StreamDecoder
from rushlight.text.sampling import Sampler, is_number

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]

_STEP = "next_logits"
_PREFILL_TOKENS = 512  # in one call, which bounds the working memory for a long prompt


def generate(
    model: Model,
    prompt: Prompt,
    *,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int | None = None,
    chat: bool = False,
) -> Iterator[str]:
    """Yield pieces of the text that follows a prompt, until the end of text or `max_new_tokens`.

    Each call stands alone. What the model's cache shares with the start of the prompt is reused.

    Args:
        model: A causal language model that was compiled from `hf:ORG/NAME` or `hf:FOLDER`.
        prompt: The text to continue. With `chat`, the user's message, or a list of messages such
            as `{"role": "user", "content": "Hello"}`.
        max_new_tokens: The most tokens to generate.
        temperature: 0 takes the likeliest token. Above that, tokens are drawn at random.
        top_p: Draw only from the fewest tokens that have this much probability between them.
        seed: Makes the draws repeatable.
        chat: Whether to put the prompt in the model's chat template.

    Raises:
        InputError: An argument is wrong, or the model is not one for generating text.
        ShapeError: The prompt does not fit the model's context, or the context fills up before the
            text ends. All the text so far has then been yielded.
    """
    sampler = Sampler(temperature, top_p, seed)
    return iter(Generation(model, prompt, max_new_tokens, sampler, chat))


class Stop(StrEnum):
    END_OF_TEXT = "end of text"
    MAX_NEW_TOKENS = "max new tokens"
    CONTEXT_FULL = "context full"


class Generation:
    """One continuation, to iterate over once.

    Attributes:
        new: The tokens chosen so far, with the one that ended the text.
        seconds: The time that each of them took. The first includes the prompt.
    """

    def __init__(
        self, model: Model, prompt: Prompt, max_new_tokens: int, sampler: Sampler, chat: bool
    ) -> None:
        if not is_number(max_new_tokens, numbers.Integral) or max_new_tokens < 0:
            raise InputError(
                f"max_new_tokens is {max_new_tokens!r}, but must be an integer from 0 up."
            )
        self._model, self._assets = model, assets_of(model)
        if (task := self._assets.usage.task) is not Task.GENERATION:
            raise InputError(
                f"The model is for {task}, and does not generate text. "
                "`rushlight run MODEL.rush --text TEXT` runs it."
            )
        self._sampler, self._max_new_tokens = sampler, max_new_tokens
        self._step = model.methods[_STEP]
        longest = longest_call(self._step._binder.signature)
        self._chunk = min(_PREFILL_TOKENS, longest or _PREFILL_TOKENS)
        self._context = self._assets.usage.max_tokens
        self.prompt = self._encode(prompt, chat)
        if self._context is not None and len(self.prompt) > self._context:
            raise ShapeError(
                f"The prompt has {len(self.prompt)} tokens, but the model's context is full at "
                f"{self._context}. Shorten the prompt."
            )
        self.new: list[int] = []
        self.seconds: list[float] = []
        self.stop: Stop | None = None

    def _encode(self, prompt: Prompt, chat: bool) -> list[int]:
        if chat:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            ids = self._assets.chat_encoder.encode(messages, {"add_generation_prompt": True})
        else:
            text = checked_text(prompt, "Without chat=True, the prompt")
            splits = self._assets.usage.split_special_tokens
            ids = list(self._assets.tokenizer.encode(text, split_special_tokens=splits).ids)
        if ids:
            return ids
        if (start := self._assets.special_id("bos_token")) is None:
            raise InputError("The prompt is empty, and the model has no token to start from.")
        return [start]

    def __iter__(self) -> Iterator[str]:
        decoder = StreamDecoder(self._assets.tokenizer.backend, self.prompt)
        ends = set(self._assets.usage.end_ids)
        ids = np.array(self.prompt, np.int64)
        while len(self.new) < self._max_new_tokens:
            if self._context is not None and len(ids) > self._context:
                self.stop = Stop.CONTEXT_FULL
                break
            start = time.perf_counter()
            token = self._sampler.choose(self._logits_after(ids))
            self.new.append(token)
            piece = "" if token in ends else decoder.add(token)
            ids = np.concatenate((ids, [token]))
            self.seconds.append(time.perf_counter() - start)
            if token in ends:
                self.stop = Stop.END_OF_TEXT
                break
            if piece:
                yield piece
        else:
            self.stop = Stop.MAX_NEW_TOKENS
        if rest := decoder.rest():
            yield rest
        if self.stop is Stop.CONTEXT_FULL:
            raise ShapeError(
                f"The model's context of {self._context} tokens is full, after a prompt of "
                f"{len(self.prompt)} and {len(self.new)} new, so the text is cut short. Shorten "
                "the prompt, or ask for fewer new tokens."
            )

    def _logits_after(self, ids: Array) -> Array:
        """Anything may have used the model since the last step, so its cache is never assumed."""
        state = self._model.state
        with self._assets.lock:
            cached = state["tokens"]
            kept = min(len(cached), len(ids) - 1)
            if cached[:kept].tobytes() != ids[:kept].tobytes():
                kept = int((cached[:kept] != ids[:kept]).argmax())
            if kept < len(cached):
                state._cut(kept)
            for start in range(kept, len(ids), self._chunk):
                logits: Array = self._step(ids[None, start : start + self._chunk])[0]
        return logits
