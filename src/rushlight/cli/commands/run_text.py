"""`rushlight run --text`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rushlight.cli.options import read_text
from rushlight.cli.terminal import print_error, print_heading, print_json, print_table, print_text
from rushlight.errors import InputError
from rushlight.ptd import tensor_files
from rushlight.runtime.model import Model
from rushlight.text.answers import Answer, TextPipeline

_SHOWN_CHARACTERS = 70  # of a text, in the heading over its result


def run(
    model: Model, texts: Sequence[str], pairs: Sequence[str], output: Path | None, as_json: bool
) -> None:
    if len(texts) == 1 and pairs:
        texts = [*texts] * len(pairs)
    if pairs and len(pairs) != len(texts):
        raise InputError(
            f"--text is given {len(texts)} times and --pair {len(pairs)}. Give a --pair for each "
            "--text, or one --text for them all."
        )
    pipeline = TextPipeline(model)
    contents = {argument: read_text(argument) for argument in {*texts, *pairs}}
    answers = [
        pipeline.read(contents[text], contents[pairs[at]] if pairs else None)
        for at, text in enumerate(texts)
    ]
    for number, answer in enumerate(answers, 1):
        if answer["tokens_read"] < answer["tokens"]:
            print_error(
                f"Warning: text {number} has {answer['tokens']} tokens, but the model reads at "
                f"most {answer['tokens_read']}. The rest was cut off."
            )
    if output is not None:
        _write(output, answers, as_json)
    elif as_json:
        lists = [
            {"embedding": a["embedding"].tolist()} if "embedding" in a else {} for a in answers
        ]
        print_json({"results": [a | plain for a, plain in zip(answers, lists, strict=True)]})
    else:
        for answer in answers:
            if len(answers) > 1:
                print_heading(
                    " | ".join(_brief(answer[k]) for k in ("text", "pair") if k in answer)
                )
            _print(answer, indent="  " if len(answers) > 1 else "")


def _write(output: Path, answers: list[Answer], as_json: bool) -> None:
    if not all("embedding" in answer for answer in answers):
        raise InputError("With --text, -o writes only embeddings. Use --json for other results.")
    embeddings = np.stack([answer["embedding"] for answer in answers])
    tensor_files.write(output, {"embedding": tensor_files.from_array(embeddings)})
    shape = list(embeddings.shape)
    if as_json:
        summary = {"name": "embedding", "dtype": embeddings.dtype.name, "shape": shape}
        print_json({"file": str(output), "outputs": [summary]})
    else:
        print_text(f"Wrote {output}: {embeddings.dtype.name}{shape}.")


def _brief(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."


def _print(answer: Answer, indent: str) -> None:
    rows: list[Sequence[object]]
    match answer:
        case {"labels": labels}:
            rows = [(each["label"], f"{each['score']:.4f}") for each in labels]
        case {"entities": entities}:
            rows = [(each["label"], f"{each['score']:.4f}", each["text"]) for each in entities]
        case {"answer": span}:
            rows = [(span["text"] or "(no answer)", f"{span['score']:.4f}")]
        case {"masks": masks}:
            rows = [
                (f"mask {number}", each["token"], f"{each['score']:.4f}")
                for number, candidates in enumerate(masks, 1)
                for each in candidates
            ]
        case _:
            rows = [(" ".join(map(str, answer["embedding"])),)]
    print_table(rows or [("No entities.",)], indent=indent)
