"""Tiny models with random weights, saved as a repository on the Hub would hold them."""

import json
import string

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "initializer_range": 0.4,
}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, "film", "fine", "."]
WORDS += [f"##{letter}" for letter in string.ascii_lowercase]

TEMPLATE = """\
{% for message in messages %}
    {% if message.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
<s>{{ message.role }}: {{ message.content }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<s>assistant:{% endif %}"""


def word_tokenizer():
    return transformers.BertTokenizer(vocab={word: at for at, word in enumerate(WORDS)})


def byte_level():
    """As GPT-2's: a token may be any part of a character."""
    tokens = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġa"]
    backend = tokenizers.Tokenizer(models.BPE({t: i for i, t in enumerate(tokens)}, [("Ġ", "a")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "</s>"])
    return backend


def sentence_piece():
    """As Llama 2's: the first word loses its space, and rare characters are spelled in bytes."""
    pieces = ["▁", "a", "b", "▁a", "▁b"]
    tokens = ["<s>", "</s>", *pieces, *(f"<0x{byte:02X}>" for byte in range(256))]
    ids = {token: at for at, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(models.BPE(ids, [("▁", "a"), ("▁", "b")], byte_fallback=True))
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), *steps])
    backend.add_special_tokens(["<s>", "</s>"])
    return backend


def chat_tokenizer():
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_level(), bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def save(folder, model_class, tokenizer=None, **settings):
    """The model, which is now in `folder` too."""
    torch.manual_seed(0)
    vocabulary = {} if tokenizer is None else {"vocab_size": len(tokenizer)}
    model = model_class(model_class.config_class(**vocabulary | settings))
    model.save_pretrained(folder)
    if tokenizer is not None:
        tokenizer.save_pretrained(folder)
    return model.eval().requires_grad_(False)


def save_bert(folder, model_class=transformers.BertModel, **settings):
    settings = SIZES | {"max_position_embeddings": 24} | settings
    return save(folder, model_class, word_tokenizer(), **settings)


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def change_config(folder, **settings):
    write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | settings)


def list_modules(folder, *kinds):
    """Writes the `modules.json` of sentence-transformers, for a Transformer and then these."""
    entries = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for at, kind in enumerate(kinds, 1):
        entries.append({"path": f"{at}_{kind}", "type": f"sentence_transformers.models.{kind}"})
    write_json(folder / "modules.json", [x | {"name": str(at)} for at, x in enumerate(entries)])
