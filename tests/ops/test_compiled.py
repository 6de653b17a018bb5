"""Every operator's samples as native code, against the reference."""

import pytest

import baton.ops  # noqa: F401
from baton import graph
from tests.support import assert_compiled_alike, cases_of

CORE = [name for name in sorted(graph.OPERATORS) if name.startswith("core.")]


@pytest.mark.filterwarnings("ignore:.*division by zero")
@pytest.mark.parametrize(
    ("name", "level"),
    [(name, 3) for name in CORE]
    + [
        pytest.param(name, 0, marks=pytest.mark.sampled(every=8))
        for name in CORE
        if graph.OPERATORS[name].fusion is not graph.Fusion.ELEMENTWISE
    ],
)
def test_native_code_gives_the_reference_answer(name, level):
    assert_compiled_alike(cases_of(graph.OPERATORS[name]), level=level)
