"""Rank sentences against a query with a compiled embedder. Needs NumPy and tokenizers, no more."""

import argparse
import sys
import time

import numpy as np
from tokenizers import Tokenizer

import rushlight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="a .rush file, as demo.py writes")
    parser.add_argument("tokenizer", help="its tokenizer.json")
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(options.tokenizer)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(512)

    began = time.perf_counter()
    model = rushlight.load(options.program)
    print(f"Loaded in {(time.perf_counter() - began) * 1e3:.2f} ms.")

    def embed(label: str, texts: list[str]) -> np.ndarray:
        encodings = tokenizer.encode_batch(texts)
        input_ids = np.array([encoding.ids for encoding in encodings])
        attention_mask = np.array([encoding.attention_mask for encoding in encodings])
        began = time.perf_counter()
        vectors = model(input_ids, attention_mask)
        milliseconds = (time.perf_counter() - began) * 1e3
        print(f"Embedded {label} ({len(texts)}×{input_ids.shape[1]}) in {milliseconds:.2f} ms.")
        return vectors

    scores = embed("the sentences", options.sentences) @ embed("the query", [options.query])[0]

    print(f"\n{options.query}")
    for index in np.argsort(-scores):
        print(f"  {scores[index]:5.2f}  {options.sentences[index]}")
    print(f"\nPyTorch imported in this process: {'yes' if 'torch' in sys.modules else 'no'}")


if __name__ == "__main__":
    main()
