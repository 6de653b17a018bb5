"""Every operator of every vocabulary has what its generated tests need."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import baton
from baton import graph
from baton.graph.containers import OptionalType, SequenceType
from baton.graph.reference import type_of_value
from baton.graph.types import admits
from baton.runtime.machine import Machine
from tests.support import (
    Case,
    assert_compiled_alike,
    cases_of,
    program_of,
    runnable_targets,
    sample_count,
    samples_of,
)

# A vocabulary is found by importing what defines it, so a new one cannot be missed for want of a line here.
for path in sorted((PACKAGE := Path(baton.__file__).parent).rglob("*.py")):
    if "Vocabulary(" in path.read_text(encoding="utf-8"):
        importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))

BUILT_IN = {
    name: op
    for name, op in sorted(graph.OPERATORS.items())
    # `call_tir` means whatever the module's kernel of that name does, so no call of it stands alone.
    if op.definition.__module__.startswith("baton.") and name != "relax.call_tir"
}
OF_BACK_ENDS = [name for name in BUILT_IN if name.startswith(("cpu.", "cuda."))]


def test_every_vocabulary_is_found():
    assert {"add", "core.add", "relax.add", "container.widen", "cpu.patches", "cuda.row_products"} <= {
        *BUILT_IN
    }


def test_no_operator_lacks_samples():
    assert [name for name, op in BUILT_IN.items() if not sample_count(op)] == []


def test_no_operator_lacks_a_docstring():
    assert [name for name, op in BUILT_IN.items() if not op.definition.__doc__] == []


def test_no_operator_that_a_program_can_call_lacks_a_reference():
    assert [name for name, op in BUILT_IN.items() if not op.reference and name not in OF_BACK_ENDS] == []


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("name", [name for name in OF_BACK_ENDS if name.startswith("cpu.")])
def test_a_cpu_template_gives_what_its_operator_defines(name, target):
    assert_compiled_alike(cases_of(BUILT_IN[name]), target)


def is_of_type(value, t):
    if isinstance(t, OptionalType):
        return value is None or is_of_type(value, t.value)
    if isinstance(t, SequenceType):
        return all(is_of_type(x, t.element) for x in value)
    return admits(t, type_of_value(value))


def is_on_containers(name):
    return graph.OPERATORS[name].on_containers


@pytest.mark.parametrize(("op", "sample"), samples_of(is_on_containers))
def test_the_machine_gives_a_container_operator_its_reference_and_its_type(op, sample):
    case = Case.of(op, sample)
    machine = Machine(program_of([case], "cpu"), 1)
    actual, expected = machine.call(machine.entry("sample_0"), [*case.inputs.values()]), case.expected
    assert is_of_type(actual, case.call.type)
    is_sequence = isinstance(case.call.type, SequenceType)
    np.testing.assert_equal(*([*x] if is_sequence else x for x in (actual, expected)))


@pytest.mark.parametrize(("op", "sample"), samples_of(is_on_containers, rejected=True))
def test_a_wrong_call_on_containers_is_refused(op, sample):
    with pytest.raises(baton.ShapeError, match=sample.rejection):
        Case.of(op, sample)
