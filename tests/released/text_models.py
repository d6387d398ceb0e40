"""The models of transformers that the released files were compiled from, with their tokenizers.

As in `models.py`, none may change what it computes.
"""

import string

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers

from tests.released.models import filled

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 96,
}
TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<s>assistant:{% endif %}"
)


def language_model(tuning=0):
    """Its tokens are the printable ASCII characters, so any run of them is valid text."""
    tokens = ["<s>", "</s>", *map(chr, range(33, 127)), "Ġ", "Ġa"]
    backend = tokenizers.Tokenizer(models.BPE({t: i for i, t in enumerate(tokens)}, [("Ġ", "a")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    config = transformers.LlamaConfig(
        **SIZES, vocab_size=len(tokens), num_key_value_heads=1, bos_token_id=0, eos_token_id=1
    )
    return filled(transformers.LlamaForCausalLM(config), tuning), tokenizer


def greedy_text(prompt, chat, count):
    """How transformers continues the prompt with `language_model`."""
    module, tokenizer = language_model()
    if chat:
        messages = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    ids = tokenizer.encode(prompt)
    result = module.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return tokenizer.decode(result[0, len(ids) :], skip_special_tokens=True)


def classifier(tuning=0):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "fine", "film", *string.ascii_lowercase]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    config = transformers.BertConfig(**SIZES, vocab_size=len(words), id2label={0: "bad", 1: "good"})
    return filled(transformers.BertForSequenceClassification(config), tuning), tokenizer


TEXT_MODELS = {"language-model": language_model, "classifier": classifier}
