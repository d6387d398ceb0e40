"""Compile a sentence embedder to one file, then search with it in a process without PyTorch."""

import subprocess
import sys
import time
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from torch import Tensor, nn

import rushlight

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXAMPLES = Path(__file__).resolve().parent
FOLDER = EXAMPLES.parent / "build" / "demo"

QUERY = "How do I keep bread fresh?"
SENTENCES = [
    "The night train to Vienna leaves at ten.",
    "Freeze sliced bread to keep it fresh.",
    "A fresh coat of paint brightens any room.",
    "A loaf goes stale more slowly in a linen bag.",
    "Compilers turn source code into machine code.",
]


class SentenceEmbedder(nn.Module):
    """The mean of an encoder's token vectors, scaled to unit length."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        hidden = self.encoder(input_ids, attention_mask).last_hidden_state
        return nn.functional.normalize((hidden * attention_mask.unsqueeze(-1)).sum(1))


def download() -> tuple[nn.Module, Tokenizer]:
    transformers.logging.disable_progress_bar()
    encoder = transformers.AutoModel.from_pretrained(MODEL)
    return encoder, transformers.AutoTokenizer.from_pretrained(MODEL).backend_tokenizer


def built_in() -> tuple[nn.Module, Tokenizer]:
    """A small untrained BERT. Sentences that share words still get similar vectors from it."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(special_tokens=["[PAD]", "[UNK]"], show_progress=False)
    tokenizer.train_from_iterator([QUERY, *SENTENCES], trainer)

    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=256,
        intermediate_size=512,
        num_attention_heads=4,
        num_hidden_layers=2,
    )
    encoder = transformers.BertModel(config)
    nn.init.normal_(encoder.embeddings.word_embeddings.weight)  # Words outweigh their positions.
    return encoder, tokenizer


def main() -> int:
    try:
        encoder, tokenizer = download()
        print(f"Compiling {MODEL} ...", flush=True)
    except OSError:
        print(f"The hub is out of reach, so {MODEL} cannot be downloaded.")
        print("Compiling a small built-in model, which only matches words ...", flush=True)
        encoder, tokenizer = built_in()

    input_ids = torch.randint(tokenizer.get_vocab_size(), (2, 16))
    began = time.perf_counter()
    program = rushlight.compile(
        SentenceEmbedder(encoder).eval(),
        (input_ids, torch.ones_like(input_ids)),
        shapes={"input_ids": "batch, seq", "attention_mask": "batch, seq"},
        where=["seq <= 512"],
    )
    FOLDER.mkdir(parents=True, exist_ok=True)
    program_file, tokenizer_file = FOLDER / "embedder.rush", FOLDER / "tokenizer.json"
    program.save(program_file)
    tokenizer.save(str(tokenizer_file))
    print(
        f"Wrote {program_file} ({program_file.stat().st_size / 1e6:.0f} MB) "
        f"in {time.perf_counter() - began:.1f} s, checked against PyTorch.\n",
        flush=True,
    )

    search = [sys.executable, EXAMPLES / "search.py", program_file, tokenizer_file]
    return subprocess.run([*search, QUERY, *SENTENCES]).returncode


if __name__ == "__main__":
    sys.exit(main())
