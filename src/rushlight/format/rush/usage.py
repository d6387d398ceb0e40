"""The attachments of a model from Hugging Face, and what its `usage.json` says."""

import json
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from typing import Any

from rushlight.errors import FormatError

USAGE = "usage.json"
TOKENIZER = "tokenizer.json"
CHAT_TEMPLATE = "chat_template.jinja"
PREPROCESSOR = "preprocessor_config.json"
CHECKPOINT_LAYOUT = "checkpoint_layout.json"  # as `hub.checkpoint_layout` writes it


class Task(StrEnum):
    GENERATION = "generation"
    TEXT_CLASSIFICATION = "text classification"
    TOKEN_CLASSIFICATION = "token classification"
    QUESTION_ANSWERING = "question answering"
    MASK_FILLING = "mask filling"
    SENTENCE_EMBEDDING = "sentence embedding"
    TEXT_ENCODING = "text encoding"
    IMAGE = "image"
    SPEECH = "speech"


class Scoring(StrEnum):
    """What turns a classifier's logits into scores."""

    SOFTMAX = "softmax"
    SIGMOID = "sigmoid"
    NONE = "none"


@dataclass(frozen=True)
class Usage:
    task: Task
    labels: list[str] = field(default_factory=list)
    scoring: Scoring = Scoring.SOFTMAX
    max_tokens: int | None = None  # of one text, or of a language model's context
    special_tokens: dict[str, str] = field(default_factory=dict)  # by role, as in "pad_token"
    end_ids: list[int] = field(default_factory=list)  # the tokens that end a generated text
    prefix: str = ""  # goes before each text that is embedded
    add_special_tokens: bool = True
    split_special_tokens: bool = False  # whether a text that spells one is still plain text
    truncation: str = "longest_first"  # which text of a pair is cut
    truncation_side: str = "right"
    # For a model of fixed length: where padding leaves the result alone, if anywhere, and its id.
    padding_side: str | None = "right"
    padding_id: int | None = None
    # For an encoder that reads its text as a chat: the template's variables, and whether each
    # message's content is a list of parts.
    chat_variables: dict[str, Any] | None = None
    chat_parts: bool = False

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    def decode(data: bytes) -> "Usage":
        try:
            stored = json.loads(data)
            known = {x.name: stored[x.name] for x in fields(Usage) if x.name in stored}
            known.update(task=Task(stored["task"]), scoring=Scoring(stored["scoring"]))
            return Usage(**known)
        except (LookupError, TypeError, ValueError) as error:
            raise FormatError(
                f"The model's {USAGE} cannot be read ({error!r}). Upgrade Rushlight, or compile "
                "the model again."
            ) from None
