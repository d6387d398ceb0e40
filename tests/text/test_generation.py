import io
import itertools
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

import rushlight
from rushlight import InputError, ShapeError
from rushlight.text import generate, generation
from tests.hub import folders

CONTEXT = 64
TOKENIZER = folders.chat_tokenizer()
# The model's own end of text is in its generation_config.json alone. It ends this prompt early.
ENDING = "The end"


def greedy(eager, ids, count):
    result = eager.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return result[0, len(ids) :].tolist()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    settings = folders.SIZES | {"max_position_embeddings": CONTEXT, "eos_token_id": 1}
    eager = folders.save(folder, transformers.LlamaForCausalLM, TOKENIZER, **settings)
    eager.generation_config.eos_token_id = [1, greedy(eager, TOKENIZER.encode(ENDING), 5)[-1]]
    eager.generation_config.save_pretrained(folder)
    rushlight.compile(f"hf:{folder}", check=False).save(folder / "m.rush")

    def expected(prompt, count):
        ids = TOKENIZER.encode(prompt) if isinstance(prompt, str) else prompt
        new = [
            t for t in greedy(eager, ids, count) if t not in eager.generation_config.eos_token_id
        ]
        return TOKENIZER.decode(new, skip_special_tokens=True)

    return types.SimpleNamespace(folder=folder, path=folder / "m.rush", expected=expected)


@pytest.fixture
def model(saved):
    return rushlight.load(saved.path)


def text(model, prompt, count=12, **options):
    return "".join(generate(model, prompt, max_new_tokens=count, **options))


def test_each_call_stands_alone(saved, model):
    for prompt in ("a fine day", "a fine day", "a fine", "a fine dog é", "other"):
        assert text(model, prompt) == saved.expected(prompt, 12)
    assert text(model, "a", 0) == ""
    assert text(model, "") == saved.expected([TOKENIZER.bos_token_id], 12)


def test_text_ends_at_an_id_from_the_generation_config(saved, model):
    assert text(model, ENDING, 40) == saved.expected(ENDING, 40)
    assert len(model.state["tokens"]) <= len(ENDING) + 4


def test_cached_prefix_is_not_read_again(model):
    lengths, step = [], model.methods["next_logits"]

    class Counting:
        _binder = step._binder

        def __call__(self, ids):
            lengths.append(ids.shape[1])
            return step(ids)

    model._methods["next_logits"] = Counting()
    for prompt in ("0123456789", "0123456789", "01234567xyz"):
        text(model, prompt, 2)
    assert lengths == [10, 1, 1, 1, 3, 1]


def test_long_prompt_is_read_in_parts(saved, model, monkeypatch):
    monkeypatch.setattr(generation, "_PREFILL_TOKENS", 4)
    assert text(model, "0123456789") == saved.expected("0123456789", 12)


def test_generators_may_be_interleaved_or_abandoned(saved, model):
    prompts = ["a fine day", "a fine dog", "x"]
    next(generate(model, "abandoned"))
    streams = [generate(model, prompt, max_new_tokens=12) for prompt in prompts]
    rounds = []
    for pieces in itertools.zip_longest(*streams, fillvalue=""):
        rounds.append(pieces)
        model([[5, 6]])
    expected = [saved.expected(prompt, 12) for prompt in prompts]
    assert ["".join(pieces) for pieces in zip(*rounds, strict=True)] == expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: text(model, prompt), prompts * 5)) == expected * 5


def test_chat_uses_the_template(saved, model):
    messages = [{"role": "system", "content": "Hm"}, {"role": "user", "content": "Hi"}]
    for prompt, conversation in (("Hi", messages[1:]), (messages, messages)):
        ids = TOKENIZER.apply_chat_template(conversation, add_generation_prompt=True)["input_ids"]
        assert text(model, prompt, chat=True) == saved.expected(ids, 12)


def test_seed_repeats_the_draws(model):
    first, again, other = (text(model, "a", temperature=2, top_p=0.9, seed=n) for n in (1, 1, 2))
    assert first == again != other


def test_full_context_is_reported_after_all_the_text(saved, model):
    prompt, pieces = "x" * (CONTEXT - 2), []
    assert text(model, prompt, 3) == saved.expected(prompt, 3)
    with pytest.raises(ShapeError, match="context of 64 tokens is full"):
        for piece in generate(model, prompt):
            pieces.append(piece)
    assert "".join(pieces) == saved.expected(prompt, 3)
    with pytest.raises(ShapeError, match="65 tokens, but the model's context is full at 64"):
        generate(model, "x" * 65)
    assert text(model, "a") == saved.expected("a", 12)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (b"a", {}, "must be a string"),
        ("\udce9", {}, "not valid Unicode"),
        (["a"], {"chat": True}, "list of messages"),
        ("a", {"max_new_tokens": -1}, "max_new_tokens is -1"),
        ("a", {"max_new_tokens": 2.0}, "max_new_tokens is 2.0"),
    ],
)
def test_wrong_argument_is_refused_at_the_call(model, prompt, options, message):
    with pytest.raises(InputError, match=message):
        generate(model, prompt, **options)


def test_command_streams_plain_text_and_ends_with_the_speed(saved, cli, monkeypatch):
    prompt = next(p for p in "bcdefghijk" if min(saved.expected(p, 20), default=" ") < "\t")
    expected = saved.expected(prompt, 20)
    result = cli("generate", saved.path, prompt, "--max-new-tokens", 20)
    assert ascii(min(expected))[1:-1] in result.out
    assert min(result.out) >= "\t"
    assert result.err.endswith(" tokens a second.\n")
    stdin = io.TextIOWrapper(io.BytesIO(f"\ufeff{prompt}\r\n".encode()))
    monkeypatch.setattr(sys, "stdin", stdin)
    assert (
        cli("generate", saved.path, "-", "--max-new-tokens", 20, "--json").json["text"] == expected
    )


def test_command_says_when_the_context_is_full(saved, cli):
    result = cli("generate", saved.path, "x" * 62, "--json")
    assert (result.code, result.json["stop"], result.json["new_tokens"]) == (2, "context full", 3)
    assert "is full" in result.err
    assert "rushlight generate" in cli("run", saved.path, "--text", "a").err


def test_generating_imports_no_compiler(saved):
    script = (
        "import sys, rushlight\n"
        "model = rushlight.load(sys.argv[1])\n"
        "list(rushlight.text.generate(model, 'a', max_new_tokens=2, chat=True))\n"
        "print([name for name in ('torch', 'transformers', 'llvmlite') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved.path], text=True) == "[]\n"


def test_language_model_takes_no_shapes(saved):
    with pytest.raises(InputError, match="only `where`"):
        rushlight.compile(f"hf:{saved.folder}", shapes={"input_ids": "batch, seq"})


@pytest.mark.slow
def test_language_model_is_not_for_core_ml(saved, tmp_path):
    with pytest.raises(rushlight.CompileError, match="growing cache"):
        rushlight.export_coreml(f"hf:{saved.folder}", tmp_path / "m.mlpackage")


@pytest.mark.slow
def test_limit_on_one_call_does_not_limit_the_prompt(saved):
    model = rushlight.compile(f"hf:{saved.folder}", where="seq <= 4").load()
    assert text(model, "0123456789") == saved.expected("0123456789", 12)
