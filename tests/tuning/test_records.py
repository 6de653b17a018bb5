import json
from dataclasses import asdict, replace

import numpy as np
import pytest

import baton
from baton.api.compile import tunable_for
from baton.backends.plans import key_of
from baton.tuning import records
from baton.tuning.records import Outcome, Record
from tests.tuning.cases import BACKEND, W1, W2, X, calls_of, one_product, two_products

FIRST = Record("k", BACKEND.conditions, Outcome.FASTER, {"width": 16}, 1e-3, 0.9)
SECOND = replace(FIRST, outcome=Outcome.CHOSEN)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mes récords.jsonl"


def line(**changes):
    return json.dumps({"version": 1, **asdict(FIRST), **changes})


def test_a_file_cut_anywhere_keeps_its_whole_records_and_can_be_added_to(path):
    records.append(path, FIRST, SECOND)
    whole = path.read_bytes()
    end = whole.index(b"\n")
    for length in [0, 1, 5, 40, end - 1, end, end + 1, end + 2, len(whole) - 2, len(whole) - 1]:
        path.write_bytes(whole[:length])
        kept = [FIRST, SECOND][: (length >= end) + (length >= len(whole) - 1)]
        assert records.read(path) == kept
        records.append(path, FIRST)
        assert records.read(path) == [*kept, FIRST]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_file_as_an_editor_saved_it(path, end):
    path.write_bytes(f"\ufeff{line()}{end}{end}  {end}{line(outcome='chosen')}".encode())
    records.append(path, FIRST)
    assert records.read(path) == [FIRST, SECOND, FIRST]
    path.write_text(line(), "utf-16")
    with pytest.raises(baton.FormatError, match="UTF-16"):
        records.read(path)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"version": 1, "ker\n', "not JSON"),
        ("my notes", "not JSON"),
        ("[1]", "not a JSON object"),
        ('{"input": [], "result": [], "version": 0.2}', "TVM"),
        (line(version=2), "of version 2"),
        (line(version="1"), "no version"),
        (line(kernel=None), "no 'kernel'"),
        (line(cpu={"name": "x"}), "no 'features'"),
        (line(plan=[1]), r"'plan' cannot be \[1\]"),
        (line(outcome="great"), "no outcome 'great'"),
        (line(ratio=-1), "'ratio' must be a positive"),
    ],
)
def test_a_bad_line_is_named_and_the_file_left_alone(path, text, problem):
    path.write_text(contents := f"{line()}\n\n{text}")
    for use in (lambda: baton.compile(one_product(), tuning=path), lambda: baton.tune(one_product(), path)):
        with pytest.raises(baton.FormatError, match=f"récords.jsonl, line 3 .*{problem}"):
            use()
    assert path.read_text() == contents


def test_files_that_are_not_there(path):
    with pytest.raises(baton.FormatError, match="cannot read the tuning records"):
        baton.compile(one_product(), tuning=path)
    with pytest.raises(baton.BatonError, match="cannot write"):
        baton.tune(one_product(), path / "records.jsonl")


@pytest.fixture(scope="module")
def choices():
    return [
        Record(key_of(call), BACKEND.conditions, Outcome.CHOSEN, asdict(next(iter(others))))
        for call in calls_of(two_products())
        for others in [(plan for plan in BACKEND.candidates(call) if plan.height)]
    ]


def code_of(path=None, target="cpu"):
    model = baton.compile(two_products(), target, threads=1, tuning=path)
    np.testing.assert_allclose(model(X), np.maximum(X @ W1, 0) @ W2, atol=1e-5)
    return model.program.code


def test_the_last_choice_for_this_cpu_is_used(path, choices):
    elsewhere = [replace(x, cpu=replace(x.cpu, name="Z80"), plan=None) for x in choices]
    records.append(path, *choices, *elsewhere)
    assert code_of(path) != code_of()
    records.append(path, *(replace(x, plan=None) for x in choices))
    assert code_of(path) == code_of()


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"plan": {"width": 7}}, "no longer fits"),
        ({"plan": {"width": 16, "colour": "red"}}, "no longer fits"),
        ({"plan": {"width": {"a": [1]}}}, "no longer fits"),
        ({"plan": {}}, "no longer fits"),
        ({"cpu": replace(BACKEND.conditions, name="Z80")}, "another CPU.*Z80"),
        ({"cpu": replace(BACKEND.conditions, threads=7)}, "7 threads"),
        ({"cpu": replace(BACKEND.conditions, precision="bf16")}, "precision bf16"),
        ({"kernel": "another"}, "same shapes"),
        ({"outcome": Outcome.FASTER, "seconds": 1, "ratio": 0.5}, "before it had confirmed"),
    ],
)
def test_records_that_do_not_apply_draw_one_warning(path, choices, changes, complaint):
    records.append(path, *(replace(x, **changes) for x in choices))
    with pytest.warns(baton.BatonWarning, match=complaint) as warned:
        assert code_of(path) == code_of()
    assert len(warned) == 1


def test_a_named_target_takes_records_from_any_machine():
    named = tunable_for("llvm -mtriple=aarch64-linux-gnu -mattr=+dotprod", 1, 3, None)
    assert named.accepts(replace(named.conditions, name="Graviton"))
    assert not named.accepts(replace(named.conditions, features="sse3"))
