"""Runs an encoder on one text, and reads its result as labels, spans or an embedding."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from operator import eq
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rushlight.errors import InputError
from rushlight.format.rush.usage import Scoring, Task
from rushlight.runtime.arrays import Array
from rushlight.runtime.model import Model
from rushlight.text.assets import assets_of, checked_text, longest_call

if TYPE_CHECKING:
    from tokenizers import Encoding

Answer: TypeAlias = dict[str, Any]  # JSON values, but for an embedding, which is an array

_CANDIDATES = 5  # for each mask
_LONGEST_ANSWER = 30  # tokens
_OUTSIDE = "O"  # the label of a token that is part of no entity


@dataclass(frozen=True)
class _Tokens:
    """As much of an `Encoding` as an embedding or a score needs."""

    ids: list[int]
    type_ids: list[int]

    def __len__(self) -> int:
        return len(self.ids)


class TextPipeline:
    """Tokenises a text, runs the model and interprets its result, like transformers' pipelines.

    Each text is a call of its own, so none is padded unless the model has a fixed length.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._assets = model, assets_of(model)
        self._usage = self._assets.usage
        if self._usage.task is Task.GENERATION:
            raise InputError(
                'The model generates text. Run it with: rushlight generate MODEL.rush "prompt"'
            )
        if self._usage.task in (Task.TOKEN_CLASSIFICATION, Task.QUESTION_ANSWERING):
            from rushlight.text.tokenizing import require_offsets

            require_offsets(self._usage.task)
        signature = model.methods["forward"]._binder.signature
        self._names = [spec.name for spec in signature.inputs]
        self._shape = signature.inputs[0].shape
        limits = (self._usage.max_tokens, longest_call(signature))
        self.max_tokens = min(filter(None, limits), default=None)

    def read(self, text: str, pair: str | None = None) -> Answer:
        """`pair` is the second text of a cross-encoder, or the passage that answers a question."""
        answer: Answer = {"text": checked_text(text, "The text")}
        if pair is not None:
            answer["pair"] = checked_text(pair, "The pair")
        elif self._usage.task is Task.QUESTION_ANSWERING:
            raise InputError("The model answers a question from a passage. Give that with --pair.")
        encoding, answer["tokens"] = self._encode(text, pair)
        answer["tokens_read"] = len(encoding)
        postprocessors: dict[Task, Callable[[Encoding, tuple[str, str]], Answer]] = {
            Task.TEXT_CLASSIFICATION: self._labels,
            Task.TOKEN_CLASSIFICATION: self._entities,
            Task.QUESTION_ANSWERING: self._span,
            Task.MASK_FILLING: self._masks,
        }
        return answer | postprocessors.get(self._usage.task, self._embedding)(
            encoding, (text, pair or "")
        )

    def _encode(self, text: str, pair: str | None) -> tuple["Encoding", int]:
        """The tokens that fit the model, and how many there were in all."""
        usage = self._usage
        if usage.chat_variables is not None:
            return self._encode_as_chat(text, pair)
        encode = partial(
            self._assets.tokenizer.encode,
            usage.prefix + text,
            pair,
            add_special_tokens=usage.add_special_tokens,
            split_special_tokens=usage.split_special_tokens,
        )
        count = len(encoding := encode())
        if self.max_tokens is not None and count > self.max_tokens:
            strategy = usage.truncation if pair is not None else "longest_first"
            encoding = encode(
                max_length=self.max_tokens, strategy=strategy, direction=usage.truncation_side
            )
        if not count:
            raise InputError("The text has no tokens, so the model has nothing to read.")
        return encoding, count

    def _encode_as_chat(self, text: str, pair: str | None) -> tuple[Any, int]:
        """As sentence-transformers does, which keeps the template's ending when it cuts a text."""
        usage = self._usage

        def encode(text: str, pair: str | None) -> list[int]:
            roles = {"user": text} if pair is None else {"query": text, "document": pair}
            messages = [
                {"role": role, "content": [{"type": "text", "text": x}] if usage.chat_parts else x}
                for role, x in (({"system": usage.prefix} if usage.prefix else {}) | roles).items()
            ]
            return self._assets.chat_encoder.encode(messages, usage.chat_variables or {})

        count = len(ids := encode(text, pair))
        if (most := self.max_tokens) is not None and count > most:
            if usage.truncation_side == "left":
                ids = ids[-most:]
            else:
                one, other = (encode(x, pair and x)[::-1] for x in ("0", "1 2 3 4"))
                ending = min(sum(takewhile(bool, map(eq, one, other))), most)
                ids = ids[: most - ending] + one[:ending][::-1]
        return _Tokens(ids, [0] * len(ids)), count

    def _call(self, encoding: "Encoding", method: str = "forward") -> Any:
        """The result for this text, without the dimension of the batch."""
        batch, length = self._shape
        rows = {
            "input_ids": encoding.ids,
            "attention_mask": [1] * len(encoding),
            "token_type_ids": encoding.type_ids,
        }
        if isinstance(length, int) and (padding := length - len(encoding)):
            fills = {"input_ids": self._padding_id(len(encoding))}
            for name, row in rows.items():
                filler = [fills.get(name, 0)] * padding
                rows[name] = filler + row if self._usage.padding_side == "left" else row + filler
        copies = batch if isinstance(batch, int) else 1
        result = self._model.methods[method](
            **{name: [rows[name]] * copies for name in self._names}
        )
        if isinstance(result, dict):
            return {name: value[0] for name, value in result.items()}
        return result[0]

    def _padding_id(self, count: int) -> int:
        usage = self._usage
        number = (
            self._assets.special_id("pad_token") if usage.padding_id is None else usage.padding_id
        )
        if usage.padding_side is None or (
            number is None and usage.task is Task.TEXT_CLASSIFICATION
        ):
            raise InputError(
                f"The text has {count} tokens, but the model takes exactly {self._shape[1]}, and "
                "padding would change its answer. Compile it with a dynamic length."
            )
        return number or 0

    def _by_token(self, rows: Array, encoding: "Encoding") -> Array:
        """Without the rows of the padding."""
        return (
            rows[-len(encoding) :] if self._usage.padding_side == "left" else rows[: len(encoding)]
        )

    def _labels(self, encoding: "Encoding", texts: tuple[str, str]) -> Answer:
        scores = _first(self._call(encoding)).astype(np.float64)
        if self._usage.scoring is Scoring.SOFTMAX:
            scores = _softmax(scores)
        elif self._usage.scoring is Scoring.SIGMOID:
            scores = np.exp(-np.logaddexp(0, -scores))
        labels = self._usage.labels
        return {
            "labels": [{"label": labels[i], "score": float(scores[i])} for i in _ranked(scores)]
        }

    def _entities(self, encoding: "Encoding", texts: tuple[str, str]) -> Answer:
        """A word takes the label of its first token.

        Neighbouring words of one kind are one entity, unless the later label starts with `B-`.
        """
        scores = _softmax(self._by_token(_first(self._call(encoding)), encoding))
        offsets, groups = encoding.offsets, list[dict[str, Any]]()
        for side, tokens in _words(encoding, texts):
            label = self._usage.labels[scores[tokens[0]].argmax()]
            kind = label[2:] if label.startswith(("B-", "I-")) else label
            last = groups[-1] if groups else {}
            if label.startswith("B-") or (last.get("label"), last.get("side")) != (kind, side):
                last = {"label": kind, "side": side, "start": offsets[tokens[0]][0], "scores": []}
                groups.append(last)
            last["end"] = offsets[tokens[-1]][1]
            last["scores"].append(scores[tokens[0]].max())
        entities = [
            {"label": group["label"], "score": float(np.mean(group["scores"]))}
            | _excerpt(texts[group["side"]], group["start"], group["end"])
            for group in groups
            if group["label"] != _OUTSIDE
        ]
        return {"entities": entities}

    def _span(self, encoding: "Encoding", texts: tuple[str, str]) -> Answer:
        result = self._call(encoding)
        passage = [at for at, side in enumerate(encoding.sequence_ids) if side == 1]
        if not passage:
            raise InputError("The passage has no tokens, so it holds no answer.")
        # A model that was trained to say so points at the class token when there is no answer.
        marker = self._assets.special_id("cls_token")
        nowhere = [
            at for at, token in enumerate(encoding.ids) if token == marker and at not in passage
        ][:1]
        starts, ends = (
            _softmax(self._by_token(result[key], encoding)[passage + nowhere])
            for key in ("start_logits", "end_logits")
        )
        spans = np.outer(starts[: len(passage)], ends[: len(passage)])
        scores = np.tril(np.triu(spans), _LONGEST_ANSWER - 1)
        if nowhere and (unanswered := float(starts[-1] * ends[-1])) > scores.max():
            return {"answer": {"score": unanswered} | _excerpt("", 0, 0)}
        first, last = np.unravel_index(scores.argmax(), scores.shape)
        start, end = encoding.offsets[passage[first]][0], encoding.offsets[passage[last]][1]
        return {"answer": {"score": float(scores.max())} | _excerpt(texts[1], start, end)}

    def _masks(self, encoding: "Encoding", texts: tuple[str, str]) -> Answer:
        mask = self._assets.special_id("mask_token")
        places = [at for at, token in enumerate(encoding.ids) if token == mask]
        if not places:
            return self._embedding(encoding, texts, "encode")
        decode = self._assets.tokenizer.decode
        masks = [
            [
                {"token": decode([int(token)], False).strip(), "score": float(scores[token])}
                for token in _ranked(scores)[:_CANDIDATES]
            ]
            for scores in _softmax(self._by_token(_first(self._call(encoding)), encoding)[places])
        ]
        return {"masks": masks}

    def _embedding(
        self, encoding: "Encoding", texts: tuple[str, str], method: str = "forward"
    ) -> Answer:
        """Where the model has no pooling of its own, the mean over the tokens."""
        states = _first(self._call(encoding, method))
        return {
            "embedding": states if states.ndim == 1 else self._by_token(states, encoding).mean(0)
        }


def _words(encoding: "Encoding", texts: tuple[str, str]) -> list[tuple[int, list[int]]]:
    """For each word, which of the texts it is in and the positions of its tokens.

    Some tokenizers take a whole text for one word, so spaces and ideographs also start a word.
    """
    words: list[tuple[int, list[int]]] = []
    before, reached = None, 0
    places = zip(encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True)
    for at, (side, word, (start, end)) in enumerate(places):
        if side is None or word is None:
            continue
        edge = texts[side][max(start - 1, 0) : start + 1]
        is_apart = start >= reached and any(x.isspace() or _is_ideograph(x) for x in edge)
        if (side, word) != before or is_apart:
            words.append((side, []))
        words[-1][1].append(at)
        # A token that is only a space belongs to the word after it.
        before, reached = (side, word), end + texts[side][start:end].isspace()
    return words


def _is_ideograph(character: str) -> bool:
    return unicodedata.name(character, "").startswith("CJK")


def _first(result: Any) -> Array:
    return np.asarray(next(iter(result.values())) if isinstance(result, dict) else result)


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def _ranked(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")


def _excerpt(text: str, start: int, end: int) -> dict[str, Any]:
    start = end - len(text[start:end].lstrip())  # Some tokens start with the space before them.
    return {"text": text[start:end], "start": start, "end": end}
