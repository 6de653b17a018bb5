"""Every operator's samples as native code, against the reference."""

import pytest

import baton
import baton.ops
from baton import graph
from tests.support import Case, assert_same, flatten

CORE = [name for name in sorted(graph.OPERATORS) if name.startswith("core.")]


@pytest.mark.filterwarnings("ignore:.*division by zero")
@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("name", CORE)
def test_native_code_gives_the_reference_answer(name, level):
    op = graph.OPERATORS[name]
    for sample in op.samples:
        if sample.rejection is None and (level == 3 or op.fusion is not graph.Fusion.ELEMENTWISE):
            case = Case.of(op, sample)
            model = baton.compile(case.module, opt_level=level)
            assert_same(flatten(model(*case.inputs.values())), flatten(case.expected))
