"""Runs an encoder on one text, and reads its result as labels, spans or an embedding."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rushlight.errors import InputError
from rushlight.format.usage import Scoring, Task
from rushlight.runtime import Model
from rushlight.runtime.arrays import Array
from rushlight.text.kit import checked_text, kit_of, longest_call

if TYPE_CHECKING:
    from tokenizers import Encoding

Answer: TypeAlias = dict[str, Any]  # JSON values, but for an embedding, which is an array

_CANDIDATES = 5  # for each mask
_LONGEST_ANSWER = 30  # tokens
_OUTSIDE = "O"  # the label of a token that is part of no entity


class Reader:
    """Each text is a call of its own, so none is padded unless the model has a fixed length."""

    def __init__(self, model: Model) -> None:
        self._model, self._kit = model, kit_of(model)
        self._usage = self._kit.usage
        if self._usage.task is Task.GENERATION:
            raise InputError(
                'The model generates text. Run it with: rushlight generate MODEL.rush "prompt"'
            )
        if self._usage.task in (Task.TOKEN_CLASSIFICATION, Task.QUESTION_ANSWERING):
            from rushlight.text.tokenizing import require_offsets

            require_offsets(self._usage.task)
        description = model.methods["forward"]._signature.json["description"]
        self._names = [port["name"] for port in description["inputs"]]
        self._shape = description["inputs"][0]["shape"]
        limits = (self._usage.max_tokens, longest_call(description))
        self.max_tokens = min(filter(None, limits), default=None)

    def read(self, text: str, pair: str | None = None) -> Answer:
        """`pair` is the second text of a cross-encoder, or the passage that answers a question."""
        answer: Answer = {"text": checked_text(text, "The text")}
        if pair is not None:
            answer["pair"] = checked_text(pair, "The pair")
        elif self._usage.task is Task.QUESTION_ANSWERING:
            raise InputError("The model answers a question from a passage. Give that with --pair.")
        encoding, answer["tokens"] = self._encode(self._usage.prefix + text, pair)
        answer["tokens_read"] = len(encoding)
        readers: dict[Task, Callable[[Encoding, tuple[str, str]], Answer]] = {
            Task.TEXT_CLASSIFICATION: self._labels,
            Task.TOKEN_CLASSIFICATION: self._entities,
            Task.QUESTION_ANSWERING: self._span,
            Task.MASK_FILLING: self._masks,
        }
        return answer | readers.get(self._usage.task, self._embedding)(encoding, (text, pair or ""))

    def _encode(self, text: str, pair: str | None) -> tuple["Encoding", int]:
        """The tokens that fit the model, and how many there were in all."""
        tokenizer = self._kit.tokenizer
        encoding = tokenizer.encode(text, pair)
        count = len(encoding)
        if self.max_tokens is not None and count > self.max_tokens:
            encoding = tokenizer.encode(text, pair, max_length=self.max_tokens)
        if not count:
            raise InputError("The text has no tokens, so the model has nothing to read.")
        return encoding, count

    def _call(self, encoding: "Encoding", method: str = "forward") -> Any:
        """The result for this text, without the dimension of the batch."""
        batch, length = self._shape
        padding = length - len(encoding) if isinstance(length, int) else 0
        rows = {
            "input_ids": encoding.ids + [self._kit.special_id("pad_token") or 0] * padding,
            "attention_mask": encoding.attention_mask + [0] * padding,
            "token_type_ids": encoding.type_ids + [0] * padding,
        }
        copies = batch if isinstance(batch, int) else 1
        result = self._model.methods[method](
            **{name: [rows[name]] * copies for name in self._names}
        )
        if isinstance(result, dict):
            return {name: value[0] for name, value in result.items()}
        return result[0]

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
        """A word takes the label of its first token, and `I-X` continues `B-X` or `I-X`."""
        scores = _softmax(_first(self._call(encoding))[: len(encoding)])
        words: dict[tuple[int, int], list[int]] = {}
        places = zip(encoding.sequence_ids, encoding.word_ids, strict=True)
        for at, (side, word) in enumerate(places):
            if side is not None and word is not None:
                words.setdefault((side, word), []).append(at)
        offsets, groups = encoding.offsets, list[dict[str, Any]]()
        for (side, _), tokens in words.items():
            label = self._usage.labels[scores[tokens[0]].argmax()]
            kind = label[2:] if label.startswith(("B-", "I-")) else label
            last = groups[-1] if groups else {}
            if not (
                label.startswith("I-") and (last.get("label"), last.get("side")) == (kind, side)
            ):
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
        starts, ends = (_softmax(result[key][passage]) for key in ("start_logits", "end_logits"))
        scores = np.tril(np.triu(np.outer(starts, ends)), _LONGEST_ANSWER - 1)
        first, last = np.unravel_index(scores.argmax(), scores.shape)
        start, end = encoding.offsets[passage[first]][0], encoding.offsets[passage[last]][1]
        return {"answer": {"score": float(scores.max())} | _excerpt(texts[1], start, end)}

    def _masks(self, encoding: "Encoding", texts: tuple[str, str]) -> Answer:
        mask = self._kit.special_id("mask_token")
        places = [at for at, token in enumerate(encoding.ids) if token == mask]
        if not places:
            return self._embedding(encoding, texts, "encode")
        decode = self._kit.tokenizer.decode
        masks = [
            [
                {"token": decode([int(token)], False).strip(), "score": float(scores[token])}
                for token in _ranked(scores)[:_CANDIDATES]
            ]
            for scores in _softmax(_first(self._call(encoding))[places])
        ]
        return {"masks": masks}

    def _embedding(
        self, encoding: "Encoding", texts: tuple[str, str], method: str = "forward"
    ) -> Answer:
        """Where the model has no pooling of its own, the mean over the tokens."""
        states = _first(self._call(encoding, method))
        return {"embedding": states if states.ndim == 1 else states[: len(encoding)].mean(0)}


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
