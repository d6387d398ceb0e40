import pytest

from rushlight import FormatError, InputError
from rushlight.text.chat import ChatTemplate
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
    assert ChatTemplate(source, tokenizer.special_tokens_map).render(MESSAGES) == expected


@pytest.mark.parametrize("source", ["{{ messages.__class__.__mro__ }}", "{{ messages.clear() }}"])
def test_template_stays_in_its_sandbox(source):
    with pytest.raises(FormatError, match="sandbox"):
        ChatTemplate(source, {}).render(MESSAGES)


def test_refusal_by_the_template_is_passed_on():
    with pytest.raises(InputError, match="refuses these messages: no tools here"):
        ChatTemplate(folders.TEMPLATE, {}).render([{"role": "tool", "content": ""}])


def test_broken_template_is_named():
    with pytest.raises(FormatError, match="not valid Jinja"):
        ChatTemplate("{% for %}", {})
