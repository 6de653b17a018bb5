import dataclasses
import json

import pytest
from tokenizers import processors
from transformers import PreTrainedTokenizerFast

import baton
from baton.llm.text import Text, text_of_folder
from tests.llm.tiny_text import CHATML, SAMPLES, byte_level_tokenizer

MESSAGES = [
    {"role": "system", "content": "Be <brief> & naïve."},
    {"role": "user", "content": " Hello {{ 1 + 1 }} "},
    {"role": "assistant", "content": "Hi"},
    {"role": "user", "content": "日本語"},
]
TEMPLATES = {
    "chatml": CHATML,
    "start": "{{ bos_token }}{% for m in messages %}{{ m.content | trim }}{{ eos_token }}{% endfor %}",
    "blocks": "{% for m in messages %}\n    {% if m.role == 'user' %}\n  {{ m.content }}\n  {% endif %}\n{% endfor %}\n",  # noqa: E501
    "json": "{{ messages | tojson }}{{ messages[0] | tojson(indent=2, sort_keys=true) }}",
    "break": "{% for m in messages %}{% if loop.index == 3 %}{% break %}{% endif %}{{ m.role }}{% endfor %}",
    "generation": "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}{% endfor %}",
    "date": "{{ strftime_now('%Y') | length }} {{ tools is none }} {{ documents is none }}",
}


@pytest.fixture
def folder(tmp_path):
    tokenizer = byte_level_tokenizer()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    configure(tmp_path)
    return tmp_path


def configure(folder, **settings):
    config = {"bos_token": {"__type": "AddedToken", "content": "<s>"}, "eos_token": "<|im_end|>", **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_conversation_has_the_tokens_that_transformers_gives_it(folder, name):
    configure(folder, chat_template=TEMPLATES[name])
    text, peer = text_of_folder(folder), PreTrainedTokenizerFast.from_pretrained(folder)
    assert text.render(MESSAGES) == peer.apply_chat_template(
        MESSAGES, add_generation_prompt=True, tokenize=False
    )
    assert text.encode(MESSAGES) == peer.apply_chat_template(MESSAGES, add_generation_prompt=True).input_ids


def test_a_string_gets_the_start_token_once(folder):
    text, peer = text_of_folder(folder), PreTrainedTokenizerFast.from_pretrained(folder)
    for sample in SAMPLES:
        assert text.encode(sample) == text.encode("<s>" + sample) == peer(sample).input_ids
        assert text.decode(text.encode(sample)) == sample


def test_a_token_that_only_the_settings_list_is_known(folder):
    configure(folder, added_tokens_decoder={"300": {"content": "<|new|>", "special": True}})
    tokens = text_of_folder(folder).encode("a<|new|>")
    assert tokens == PreTrainedTokenizerFast.from_pretrained(folder)("a<|new|>").input_ids
    assert tokens[-1] == 300


def test_truncation_and_padding_left_from_training_are_ignored(folder):
    tokenizer = byte_level_tokenizer()
    expected = tokenizer.encode(SAMPLES[0]).ids
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=500)
    tokenizer.save(str(folder / "tokenizer.json"))
    assert text_of_folder(folder).encode(SAMPLES[0]) == expected


def test_a_template_is_found_wherever_transformers_saves_one(folder):
    assert text_of_folder(folder).chat_template is None
    (folder / "chat_template.json").write_text('{"chat_template": "one"}')
    assert text_of_folder(folder).chat_template == "one"
    named = [{"name": "tool_use", "template": "no"}, {"name": "default", "template": "two"}]
    configure(folder, chat_template=named)
    assert text_of_folder(folder).chat_template == "two"
    (folder / "chat_template.jinja").write_text("three")
    assert text_of_folder(folder).chat_template == "three"


def test_stop_tokens_are_gathered_from_every_file_and_survive_json(folder):
    (folder / "config.json").write_text('{"eos_token_id": 7}')
    (folder / "generation_config.json").write_text('{"eos_token_id": [9, 7]}')
    text = text_of_folder(folder)
    assert text.stop_tokens == [2, 7, 9]
    assert text.encode("a")
    assert Text(**json.loads(json.dumps(dataclasses.asdict(text)))) == text


def test_files_saved_on_windows_read_the_same(folder):
    (folder / "chat_template.jinja").write_text(TEMPLATES["blocks"])
    clean = text_of_folder(folder)
    for path in folder.iterdir():
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert text_of_folder(folder) == clean


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("tokenizer.json", None, "tokenizer.json is missing"),
        ("tokenizer.json", b'{"model":', "cannot read .*tokenizer.json"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("tokenizer_config.json", b"{", "tokenizer_config.json is not valid JSON"),
        ("tokenizer_config.json", b"[]", "must hold a JSON object"),
        ("tokenizer_config.json", b'{"chat_template": 3}', "chat_template is 3"),
        ("chat_template.jinja", "a".encode("utf-16"), "not text in UTF-8"),
        ("generation_config.json", b'{"eos_token_id": "2"}', "eos_token_id in .*generation_config.json"),
    ],
)
def test_a_damaged_file_is_refused_by_name(folder, name, contents, message):
    (folder / name).unlink() if contents is None else (folder / name).write_bytes(contents)
    with pytest.raises(baton.FormatError, match=message):
        text_of_folder(folder)


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        (None, baton.InputError, "no chat template"),
        ("{{ raise_exception('No system role') }}", baton.InputError, "refuses .*: No system role"),
        ("\n{% if %}", baton.FormatError, "line 2 of the chat template"),
        ("{{ 1 // 0 }}", baton.FormatError, "ZeroDivisionError"),
        ("{{ messages.__class__.__name__ }}", baton.FormatError, "SecurityError"),
        ("{{ messages.clear() }}", baton.FormatError, "SecurityError"),
    ],
)
def test_a_failing_template_is_a_baton_error(folder, template, error, message):
    configure(folder, chat_template=template)
    with pytest.raises(error, match=message):
        text_of_folder(folder).encode(MESSAGES)
