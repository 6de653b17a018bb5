"""The manual's shell commands. Each is run, or else checked as its function here says."""

import contextlib
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib

import pytest
import typer

import baton
from baton.cli.main import app
from benchmarks.pages import ROOT
from tests.support import in_a_child, require_programs

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def run(line):
    """What the line prints, or None if it is only checked."""
    words = shlex.split(line, comments=True)
    while re.match(r"[A-Z_]+=", words[0]):
        del words[0]
    program = words[0].removeprefix(".venv/bin/")
    if program == "cc":
        require_programs("cc")
        return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert program in PROGRAMS, f"nothing runs or checks `{program}`"
    return PROGRAMS[program](*words[1:])


def baton_command(*words):
    """Run in this process, with no time to search or measure in. A cluster's address is only parsed.

    So are the commands for language models, which would each compile one. tests/cli runs them.
    """
    if parse_baton(*words).get("scheduler") or words[0] in ("chat", "generate"):
        return None
    if "--format" in words:
        require_programs("aarch64-linux-gnu-gcc" if "aarch64" in " ".join(words) else "cc")
    hurry = ["--seconds", "0"] if words[0] in ("bench", "explain", "tune") else []
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = app([*words, *hurry], standalone_mode=False)
    assert (status or 0) == out.getvalue().startswith("fault:")
    return out.getvalue()


def parse_baton(name, *words):
    return typer.main.get_command(app).commands[name].make_context("baton", list(words)).params


def python(*words):
    """A module is run. An example downloads or starts something, so it need only have the options given."""
    if words[0] != "-m":
        require_options(ROOT / words[0], words[1:])
        return

    def run_module():
        sys.argv = list(words[1:])
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_module(words[1], run_name="__main__")

    assert in_a_child(run_module) == 0


def make(*words):
    """A dry run must use each variable, and the module that it starts must have the options in them."""
    require_programs("make")
    dry_run = ["make", "--dry-run", "--no-print-directory", *words]
    commands = subprocess.run(dry_run, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "Nothing to be done" not in commands and "is up to date" not in commands
    for value in [word.partition("=")[2] for word in words if "=" in word]:
        (command,) = {line for line in commands.splitlines() if value in line}
        if module := re.search(r"python -m (\S+)", command):
            path = ROOT / module[1].replace(".", "/")
            require_options(path / "__main__.py" if path.is_dir() else path.with_suffix(".py"), value.split())


def pip(verb, *words):
    """What it installs must be this checkout, with extras that it has, or a list that is in it."""
    assert verb == "install"
    if words[0] == "-r":
        assert (ROOT / words[1]).is_file()
        return
    for word in words:
        source, _, extras = word.removesuffix("]").partition("[")
        assert source == "." or source.startswith("git+file://")
        assert set(filter(None, extras.split(","))) <= PROJECT["optional-dependencies"].keys(), extras


def dask(verb, *words):
    """It would listen on the network, so it is only parsed. tests/tuning runs a cluster."""
    from distributed.cli import dask_scheduler, dask_worker

    {"scheduler": dask_scheduler, "worker": dask_worker}[verb].main.make_context("dask", list(words))


def tracer(*words):
    """`perf` and `gdb` need rights that a container may lack, so only the kernels' names are checked."""
    require_symbols(" ".join(words))


def require_symbols(text):
    if symbols := re.findall(r"(\w+)_[0-9a-f]{12}(?:\.task)?\.body", text):
        code = b"".join(baton.compile("resnet18.onnx").program.code.objects)
        assert [symbol for symbol in symbols if f"\0{symbol}_".encode() not in code] == []


def require_options(script, words):
    source = script.read_text("utf-8")
    for option in [word for word in words if word.startswith("--")]:
        # As argparse spells one, or as Typer does.
        assert f'"{option}"' in source or f" {option[2:].replace('-', '_')}: Annotated[" in source, option


PROGRAMS = {
    "baton": baton_command,
    "cd": os.chdir,
    "dask": dask,
    "gdb": tracer,
    "make": make,
    "perf": tracer,
    "pip": pip,
    "python": python,
}
