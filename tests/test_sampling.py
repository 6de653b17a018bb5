"""The quick suite's choice of cases, on a small suite that has this project's conftest.py."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.sampling import EXHAUSTIVE_EVERY, default_salt, left_out
from tests.support import require_programs

TESTS = Path(__file__).parent
SUITE = """
import pytest

@pytest.mark.sampled(every=10)
@pytest.mark.parametrize("n", range(40))
def test_many(n): pass

def test_alone(): pass
"""


class Item:
    """What `left_out` reads of one of pytest's items."""

    function = None

    def __init__(self, number, mark):
        self.nodeid, self._mark = f"test[{number}]", mark
        self.callspec = SimpleNamespace(params={"parity": number % 2})

    def get_closest_marker(self, name):
        return self._mark if self._mark.name == name else None


def kept_by_each_salt(mark, count=24):
    items = [Item(number, mark) for number in range(count)]
    return [{item.nodeid for item in {*items}.difference(left_out(items, salt))} for salt in range(200)]


@pytest.mark.parametrize(("options", "share"), [({"every": 8}, 3), ({"every": 8, "per": "parity"}, 4)])
def test_each_salt_keeps_a_share_and_every_case_has_its_turn(options, share):
    kept = kept_by_each_salt(pytest.mark.sampled(**options).mark)
    assert {len(cases) for cases in kept} == {share}
    assert len(set().union(*kept)) == 24


def test_an_exhaustive_case_runs_now_and_then():
    kept = kept_by_each_salt(pytest.mark.exhaustive.mark)
    assert len(set().union(*kept)) == 24
    assert sum(map(len, kept)) == pytest.approx(200 * 24 / EXHAUSTIVE_EVERY, rel=0.2)


def test_no_whole_test_is_exhaustive():
    """The mark is for a case that repeats another, so it belongs only in a `pytest.param`."""
    whole = []
    for path in TESTS.rglob("*.py"):
        for n in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            marks = getattr(n, "decorator_list", [])
            if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == "pytestmark":
                marks = getattr(n.value, "elts", [n.value])
            whole += [f"{path}:{x.lineno}" for x in marks if ast.unparse(x) == "pytest.mark.exhaustive"]
    assert whole == []


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tests").mkdir()
    for name in ("__init__.py", "conftest.py", "sampling.py"):
        shutil.copy(TESTS / name, tmp_path / "tests")
    shutil.copy(TESTS.parent / "pyproject.toml", tmp_path)
    (tmp_path / "tests" / "test_small.py").write_text(SUITE)
    return tmp_path


def run_in(project, *options):
    """Return the tests that passed, and the salt that was printed."""
    command = [sys.executable, "-m", "pytest", "-q", "-rp", *options]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    output = subprocess.run(
        command, cwd=project, env=environment, capture_output=True, check=True, text=True
    ).stdout
    return sorted(re.findall(r"PASSED \S+::(\S+)", output)), re.search(r"--salt (\w+)", output)[1]


def test_workers_agree_without_git_and_the_printed_salt_repeats_the_run(project):
    passed, salt = run_in(project, "-n", "2")
    assert len(passed) == 5 and "test_alone" in passed
    (project / "tests" / "test_small.py").write_text(SUITE + "# An edit.\n")
    assert default_salt(project) != salt
    assert run_in(project, "--salt", salt) == (passed, salt)


def test_the_salt_changes_with_the_commit_and_not_with_an_edit(project):
    require_programs("git")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    salts = []
    for subject in ("First", "Second"):
        subprocess.run(
            ["git", *identity, "commit", "-q", "--allow-empty", "-m", subject], cwd=project, check=True
        )
        salts.append(default_salt(project))
    (project / "tests" / "test_small.py").write_text("")
    assert salts[0] != salts[1] == default_salt(project)
