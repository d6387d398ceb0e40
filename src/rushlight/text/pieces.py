"""Turns tokens into text as they come, in pieces that later tokens cannot change.

The `DecodeStream` of tokenizers will not do. It cannot be flushed at the end, and on a run of
SentencePiece's bytes that is not UTF-8 it raises, or gives text that the whole decoding lacks.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
# SentencePiece's spelling of one byte. A run of them is decoded as a whole, or not at all.
_BYTE = re.compile(r"<0x[0-9A-Fa-f]{2}>")


class StreamDecoder:
    """The pieces join to the decoded text after the prompt's. Special tokens have no text.

    Whether a token starts with a space can depend on the one before it. So tokens are decoded
    after an anchor, the last token whose text has been given, and the anchor's text is cut off.
    """

    def __init__(self, tokenizer: "Tokenizer", prompt: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self._special = {token for token, entry in added.items() if entry.special}
        self._held: list[int] = []
        whole = (t for t in reversed(prompt) if self._has_text(t) and not self._is_byte(t))
        self._anchor = [] if (last := next(whole, None)) is None else [last]

    def add(self, token: int) -> str:
        """The text that this token completes, which may be none."""
        if not self._has_text(token):
            return ""
        self._held.append(token)
        if self._is_byte(token) or (text := self.rest()).endswith(_INCOMPLETE):
            return ""
        self._anchor, self._held = [token], []
        return text

    def rest(self) -> str:
        """The text of the tokens that are held back."""
        decode = self._tokenizer.decode
        return str(decode(self._anchor + self._held)[len(decode(self._anchor)) :])

    def _has_text(self, token: int) -> bool:
        # A model's output layer is often wider than its vocabulary.
        return token not in self._special and self._tokenizer.id_to_token(token) is not None

    def _is_byte(self, token: int) -> bool:
        return _BYTE.fullmatch(self._tokenizer.id_to_token(token) or "") is not None
