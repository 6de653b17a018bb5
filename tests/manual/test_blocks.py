"""Every code block of the manual, in its page's order, in a folder of stand-in models.

| language | what is done with it |
| --- | --- |
| `python` | run. After `python NAME` it is also saved as the file NAME |
| `text` | compared with what the block before it printed. The numbers in `text avx512` need that CPU |
| `sh` | each line goes to shell.py |
| `console` | the same after `$`. The rest is compared with what is printed, but for its numbers |
| `relay` | compiled |
| `c` | compiled by the C compiler |

In what is compared, `...` stands for any text. A block of any other language, or of none, fails.
"""

import contextlib
import doctest
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import baton
from baton.cli.main import app
from baton.runtime import jit
from benchmarks.pages import PAGES, blocks_of
from tests.cuda.conftest import gpu as gpu
from tests.manual import shell
from tests.manual.stand_ins import LANGUAGE_MODEL, write_language_model, write_stand_ins
from tests.support import require_programs

LANGUAGES = ("python", "text", "sh", "console", "relay", "c")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    tune = baton.tune
    monkeypatch.setattr(baton, "tune", lambda *args, **options: tune(*args, **options | {"seconds": 0}))
    write_stand_ins()


class Reader:
    """Does what a page says."""

    def __init__(self):
        self.names, self.printed, self.home = {"__name__": "manual"}, None, Path.cwd()

    def read(self, page):
        for block in blocks_of(page):
            try:
                assert block.language in LANGUAGES, "nothing checks it"
                with contextlib.chdir(self.home):
                    self.printed = getattr(self, block.language)(block)
            except Exception as error:
                error.add_note(f"in the block at {page}:{block.line}")
                raise

    def python(self, block):
        if block.label:
            Path(block.label).write_text(block.text)
        with contextlib.redirect_stdout(io.StringIO()) as out:
            block.execute(self.names)
        return out.getvalue()

    def text(self, block):
        assert self.printed, "the block before it printed nothing"
        is_exact = block.label != "avx512" or "avx512f" in jit.host_features()
        assert_printed(block.text, self.printed, with_numbers=is_exact)

    def sh(self, block):
        return "".join(shell.run(line) or "" for line in block.text.splitlines())

    def console(self, block):
        before, *steps = re.split(r"^\$ ", block.text, flags=re.MULTILINE)
        assert not before, "it starts with no command"
        for step in steps:
            command, _, shown = step.partition("\n")
            printed = shell.run(command)
            if re.search(r"\b(perf|gdb) ", command):
                shell.require_symbols(shown)
            elif shown:
                assert_printed(shown, printed or "", with_numbers=False)

    def relay(self, block):
        Path("block.relay").write_text(block.text)
        shell.run("baton run block.relay")

    def c(self, block):
        require_programs("cc")
        command = ["cc", "-Werror", "-fsyntax-only", "-include", "stdint.h", "-xc", "-"]
        subprocess.run(command, input=block.text, text=True, check=True)


def assert_printed(shown, printed, with_numbers):
    if not with_numbers:
        shown, printed = (re.sub(r"-?\b\d+(\.\d+)?(e[-+]\d+)?", "0", text) for text in (shown, printed))
    if not doctest.OutputChecker().check_output(shown.strip(), printed.strip(), doctest.ELLIPSIS):
        raise AssertionError(f"the page shows\n{shown}\nbut this is printed:\n{printed}")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_every_block_runs(page, request):
    if any(re.search(r'"cuda"|--target cuda', block.text) for block in blocks_of(page)):
        request.getfixturevalue("gpu")
    if any(LANGUAGE_MODEL in block.text for block in blocks_of(page) if block.language == "python"):
        write_language_model()
    Reader().read(page)


@pytest.mark.parametrize("command", app.registered_commands, ids=lambda command: command.callback.__name__)
def test_the_examples_in_the_help_parse(command):
    parsed = [shell.parse_baton(*shlex.split(line)) for line in re.findall("baton (.*)", command.epilog)]
    assert parsed and all(re.match(f"resnet18|{LANGUAGE_MODEL}", str(options["model"])) for options in parsed)


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```\nunlabelled\n```", "nothing checks it"),
        ("    indented", "nothing checks it"),
        ("- in a list\n  ```python\n  1 / 0\n  ```", "division by zero"),
        ("```python\nprint(1)\n```\n```text\n2\n```", "the page shows"),
        ("```text\nfrom nowhere\n```", "printed nothing"),
        ("```sh\ncurl --version\n```", "nothing runs or checks `curl`"),
        ("```sh\nbaton run model.onnx --quickly\n```", "No such option"),
        ("```console\n$ baton run model.onnx\nz: int8[1]\n```", "the page shows"),
        ("```sh\nmake coffee\n```", "non-zero exit status"),
        ("```sh\nmake fuzz FUZZ_FLAGS=--hours\n```", "--hours"),
        ("```sh\npip install '.[metal]'\n```", "metal"),
    ],
)
def test_a_wrong_or_unchecked_block_fails(markdown, complaint):
    Path("page.md").write_text(markdown)
    with pytest.raises(Exception, match=complaint):
        Reader().read(Path("page.md"))
