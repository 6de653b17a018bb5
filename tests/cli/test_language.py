"""`baton chat` and `baton generate`, on sessions that follow a script and on one compiled model."""

import io
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import baton.llm
from baton.cli.main import main
from baton.llm.generation import Generator
from baton.llm.text import Text
from tests.llm.checkpoints import save_chat_folder, seeded_model
from tests.llm.tiny_text import ScriptedSession, byte_level_text

TEXT = byte_level_text()


class Input(io.TextIOWrapper):
    is_terminal = False

    def isatty(self):
        return self.is_terminal


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command, requires its exit code, and gives its standard output and error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.formatwarning", None)

    def run(line, typed=b"", expected=0, is_terminal=False):
        monkeypatch.setattr(sys, "argv", ["baton", *shlex.split(line)])
        monkeypatch.setattr(sys, "stdin", Input(io.BytesIO(typed), newline="\n"))
        sys.stdin.is_terminal = is_terminal
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        assert (stopped.value.code or 0) == expected, err
        return out, err

    return run


@pytest.fixture
def saying(monkeypatch):
    """Makes the model `.` say these strings, tokens and exceptions. It records what it is given."""

    def saying(*parts, context=1000, text=TEXT):
        script = [x for part in parts for x in (TEXT.encode(part) if isinstance(part, str) else [part])]
        session = ScriptedSession(text, script)
        generator = Generator(text, lambda: session, context)

        def generate(prompt, **settings):
            llm.prompts.append(prompt if isinstance(prompt, str) else [tuple(x.values()) for x in prompt])
            llm.settings = settings
            return generator.generate(prompt, **settings)

        def load(path, target, observer, **options):
            llm.options = options
            return llm

        llm = SimpleNamespace(text=text, context=context, generate=generate, prompts=[])
        monkeypatch.setattr(baton.llm, "load", load)
        return llm

    return saying


def test_a_compiled_model_continues_a_text_as_transformers_does(run):
    model = seeded_model("llama", num_hidden_layers=1)
    folder = save_chat_folder(model, Path("tiny"))
    text = baton.llm.text.text_of_folder(folder)
    prompt = text.encode("Hello")
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)[0, len(prompt) :]
    out, err = run("generate tiny Hello --temperature 0 --max-tokens 12")
    assert out == text.decode(tokens.tolist()).rstrip("\ufffd") + "\n" != "\n"
    assert "generated: 12 tokens" in err and "tokens/s" in err


def test_every_option_reaches_the_model(run, saying):
    llm = saying("one two; three")
    sampling = "--temperature 0.5 --top-k 3 --top-p 0.9 --min-p 0.1 --repetition-penalty 1.1 --seed 4"
    compiling = "--weights int4 --precision int8 --threads 1"
    assert run(f"generate . Go --max-tokens 50 --stop ';' --stop x {sampling} {compiling}")[0] == "one two\n"
    assert llm.options == {"weights": "int4", "precision": "int8", "threads": 1}
    assert llm.settings == {
        "max_tokens": 50,
        "stop": [";", "x"],
        "temperature": 0.5,
        "top_k": 3,
        "top_p": 0.9,
        "min_p": 0.1,
        "repetition_penalty": 1.1,
        "seed": 4,
    }


@pytest.mark.parametrize(
    ("flags", "prompt"),
    [
        ("", "é\nb"),
        ("- --chat", [("user", "é\nb")]),
        ("--system Hush", [("system", "Hush"), ("user", "é\nb")]),
    ],
)
def test_a_prompt_may_be_piped_from_a_file_saved_on_windows(run, saying, flags, prompt):
    llm = saying("ok", 2)
    assert run(f"generate . {flags}", "é\r\nb".encode("utf-8-sig"))[0] == "ok\n"
    assert llm.prompts == [prompt]


def test_a_conversation_keeps_its_turns_until_it_is_cleared(run, saying):
    llm, system = saying("A", 2, "B", 2, "C", 2), ("system", "Hush")
    out, err = run("chat . --system Hush", b"one\n\ntwo\r\n/clear\nthree\n/exit\nfour\n")
    assert out == "A\nB\nC\n"
    assert llm.prompts[1:] == [
        [system, ("user", "one"), ("assistant", "A"), ("user", "two")],
        [system, ("user", "three")],
    ]
    assert ["cached" in line for line in err.splitlines()] == [False, True, True]


def test_ctrl_c_stops_an_answer_and_keeps_the_conversation(run, saying):
    llm = saying("Half", KeyboardInterrupt(), "B", 2)
    out, err = run("chat .", b"one\ntwo\n", is_terminal=True)
    assert out == "> Half\n> B\n> " and "interrupted" in err
    assert llm.prompts[1] == [("user", "one"), ("assistant", "Half"), ("user", "two")]


def test_ctrl_c_ends_generate(run, saying):
    saying("Half", KeyboardInterrupt())
    assert run("generate . Go", expected=130)[0] == "Half\n"


def test_a_full_context_is_said_and_can_be_cleared(run, saying):
    context = len(TEXT.encode([{"role": "user", "content": "one"}])) + 2
    saying("zzz", "B", 2, context=context)
    out, err = run("chat .", b"one\ntwo\n/clear\none\n", is_terminal=True)
    assert out == "> zzz\n> > > B\n> "
    assert f"context of {context} tokens is full" in err and "That message is left out" in err
    saying("zzz", context=context)
    assert f"context holds {context}" in run("chat .", b"one\ntwo\n", 1)[1]
    saying("zzz", context=3)
    assert "context of 3 tokens is full" in run("generate . z")[1]


def test_a_model_without_a_template_cannot_chat(run, saying):
    saying(text=Text(TEXT.tokenizer_json))
    assert "baton generate" in run("chat .", expected=1)[1]


def test_slips_are_found_before_the_model_is_looked_for(run, monkeypatch):
    assert "top_p must be" in run("chat missing --top-p 90", expected=2)[1]
    assert "there is no file or folder missing" in run("chat missing", expected=1)[1]
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "pip install 'baton-compiler[llm]'" in run("chat missing", expected=1)[1]


def test_starting_a_command_imports_neither_the_compiler_nor_pytorch():
    program = "import sys, baton.cli.main, baton.cli.progress, baton.llm; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True)
    assert not {"baton.graph", "torch", "huggingface_hub", "gguf"} & set(modules.stdout.split())
