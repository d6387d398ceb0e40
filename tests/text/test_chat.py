import numpy as np
import pytest

from rushlight import FormatError, InputError
from rushlight.text.chat import ChatTemplate
from rushlight.text.conversation import ChatEncoder
from rushlight.text.tokenizing import Tokenizer
from tests.hub import folders

MESSAGES = [
    {"role": "system", "content": "Be <brief> & 'kind'.", "extra": {"z": "é", "a": [1]}},
    {"role": "user", "content": "{{ 7 * 7 }} 日本\n"},
]


@pytest.mark.parametrize(
    "source",
    [
        folders.TEMPLATE,
        "{{ bos_token }}{{ messages | tojson }}{{ messages | tojson(indent=2, sort_keys=true) }}\n",
        "{% for m in messages %}{{ m.role }}{% break %}{% endfor %}{{ strftime_now('%%') }}",
        "{% for m in messages %}\n  {% generation %}\n{{ m.content }}\n  {% endgeneration %}\n"
        "{% endfor %}",
        "{% set n = namespace(k=0) %}{% for m in messages %}{% set n.k = n.k + 1 %}{% endfor %}"
        "{{ n.k }}",
        "{{ tools is none }} {{ documents is defined }} {{ pad_token is defined }} {{ unknown }}",
    ],
)
def test_text_is_that_of_transformers(source):
    tokenizer = folders.chat_tokenizer()
    expected = tokenizer.apply_chat_template(
        MESSAGES, chat_template=source, tokenize=False, add_generation_prompt=True
    )
    assert (
        ChatTemplate(source, tokenizer.special_tokens_map).render(
            MESSAGES, {"add_generation_prompt": True}
        )
        == expected
    )


@pytest.mark.parametrize("source", ["{{ messages.__class__.__mro__ }}", "{{ messages.clear() }}"])
def test_template_stays_in_its_sandbox(source):
    with pytest.raises(FormatError, match="sandbox"):
        ChatTemplate(source, {}).render(MESSAGES, {})


def test_refusal_by_the_template_is_passed_on():
    with pytest.raises(InputError, match="refuses these messages: no tools here"):
        ChatTemplate(folders.TEMPLATE, {}).render([{"role": "tool", "content": ""}], {})


def test_broken_template_is_named():
    with pytest.raises(FormatError, match="not valid Jinja"):
        ChatTemplate("{% for %}", {})


def conversations(source=folders.TEMPLATE, backend=None):
    backend = backend or folders.byte_level()
    template = ChatTemplate(source, {"eos_token": "</s>"})
    return ChatEncoder(template, Tokenizer(backend.to_str())), backend


def rendered(source, *messages):
    chat, backend = conversations(source)
    return backend.decode(chat.encode(messages, {}), skip_special_tokens=False)


CALL = {"role": "assistant", "tool_calls": [{"name": "f"}]}
PARTS = {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}


@pytest.mark.parametrize(
    ("body", "message", "text"),
    [
        ("[{{ m.content }}]", {"role": "user", "content": None}, "[]"),
        ("[{{ m.content | trim }}]", CALL | {"content": None}, "[]"),
        ("{{ '[' + m.content + ']' }}", CALL, "[]"),
        ("{% if m.content is none %}call{% endif %}", CALL | {"content": None}, "call"),
        ("{{ 'tool_calls' in m }}", {"role": "user", "content": "", "tool_calls": None}, "False"),
        ("[{{ m.content }}]", PARTS, "[ab]"),
        ("{{ '[' + m.content + ']' }}", PARTS, "[ab]"),
        ("{% if m.content is string %}{{ m.content }}{% endif %}", PARTS, "ab"),
        ("{% for part in m.content %}[{{ part.text }}]{% endfor %}", PARTS, "[a][b]"),
    ],
)
def test_messages_as_apis_write_them(body, message, text):
    assert rendered("{% for m in messages %}" + body + "{% endfor %}", message) == text


@pytest.mark.parametrize("make", [folders.byte_level, folders.sentence_piece])
@pytest.mark.parametrize(
    "content",
    ["a </s><s>b", [{"type": "text", "text": "a </"}, {"type": "text", "text": "s><s>b"}]],
)
def test_a_message_that_spells_a_special_token_stays_text(make, content):
    chat, backend = conversations("<s>{{ messages[0].content }}{{ eos_token }}", make())
    ids = chat.encode([{"role": "user", "content": content}], {})
    backend.encode_special_tokens = True
    assert ids == [0, *backend.encode("a </s><s>b").ids, 1] and not {0, 1} & set(ids[1:-1])


def test_a_template_gets_only_plain_data(tmp_path):
    message = {"role": "user", "content": "", "data": np.ones(2)}
    with pytest.raises(InputError, match="holds a ndarray"):
        rendered(f"{{{{ messages[0].data.tofile('{tmp_path}/x') }}}}", message)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="reads only text"):
        rendered("", {"role": "user", "content": [{"type": "image", "url": "x"}]})
