"""What many tests share: the stated tolerances, and operators' samples as programs."""

import contextlib
import os
import shutil
import signal
import traceback
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import baton
from baton import graph, ops
from baton.backends.interface import parse_target
from baton.base.accuracy import TOLERANCE, Accuracy, allowed_error, as_float64, distance
from baton.base.dtype import float32
from baton.compiler.options import Observer, Options
from baton.compiler.pipeline import compile_module
from baton.debug.rounding import may_give_either_zero
from baton.graph.accuracy import accuracy_of
from baton.graph.inference import infer_types
from baton.graph.reference import apply_definition
from baton.graph.samples import draw, type_of_operand
from baton.graph.types import symbols_in
from baton.runtime.machine import Machine
from fuzz.targets import runnable_targets as runnable_targets


def assert_same(actual, expected, tolerance=None, accuracy=Accuracy.COMPOUND):
    """Require equal dtypes, shapes, integers, NaNs and infinities, and other floats within `accuracy`.

    The default suits a program of several operators. For one call, `assert_call_gives` is stricter.
    """
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected), f"there are {len(actual)} results instead of {len(expected)}"
        for a, e in zip(actual, expected, strict=True):
            assert_same(a, e, tolerance, accuracy)
        return
    found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
    assert found == wanted, f"the result is {found} instead of {wanted}"
    if expected.dtype.name not in TOLERANCE:
        np.testing.assert_array_equal(actual, expected)
        return
    wrong = distance(actual, expected) > allowed_error(expected, accuracy, tolerance)
    _assert_nowhere(wrong, actual, expected, f"are beyond the {accuracy.name.lower()} bound")


def assert_call_gives(call, actual, expected):
    """Hold the result of one call to the accuracy that its operator's definition promises."""
    accuracy = accuracy_of(call)
    assert_same(actual, expected, accuracy=accuracy)
    types = tuple(x.type for x in call.args)
    if accuracy <= Accuracy.RELATIVE and not may_give_either_zero(call.op, types, call.attrs):
        for a, e in zip(flatten(actual), flatten(expected), strict=True):
            if e.dtype.name in TOLERANCE:
                a, e = as_float64(a), as_float64(e)
                _assert_nowhere(
                    (a == 0) & (e == 0) & (np.signbit(a) != np.signbit(e)), a, e, "are the other zero"
                )


def _assert_nowhere(wrong, actual, expected, problem):
    places = [tuple(place) for place in np.argwhere(wrong)[:5].tolist()]
    examples = "; ".join(f"{list(at)} is {actual[at]!s} instead of {expected[at]!s}" for at in places)
    assert not places, (
        f"{np.count_nonzero(wrong)} of {expected.size} {expected.dtype} elements {problem}: {examples}"
    )


def flatten(value):
    return [leaf for part in value for leaf in flatten(part)] if isinstance(value, tuple | list) else [value]


def samples_of(wanted, *, rejected=False, marks=()):
    """Parameters `(op, sample)` for the samples of every operator whose name is `wanted`."""
    return [
        pytest.param(op, sample, id=f"{name}-{number}", marks=marks)
        for name, op in sorted(graph.OPERATORS.items())
        if wanted(name)
        for number, sample in enumerate(op.samples)
        if (sample.rejection is not None) == rejected
    ]


def sample_count(op):
    return sum(sample.rejection is None for sample in op.samples)


def cases_of(op):
    return [Case.of(op, sample) for sample in op.samples if sample.rejection is None]


@dataclass
class Case:
    """A sample as a call on variables, with values for those."""

    call: graph.Call
    inputs: dict
    extents: dict

    @classmethod
    def of(cls, op, sample):
        operands = flatten(sample.operands)
        params = [graph.Var(f"x{i}", type=type_of_operand(x)) for i, x in enumerate(operands)]
        symbols = sorted(symbols_in(*(param.type for param in params)), key=lambda symbol: symbol.name)
        extents = {symbol: 5 + 2 * i for i, symbol in enumerate(symbols)}
        random = np.random.default_rng(0)
        inputs = {param: draw(x, extents, random) for param, x in zip(params, operands, strict=True)}
        unused = iter(params)
        args = [
            graph.Tuple(tuple(next(unused) for _ in x)) if isinstance(x, tuple) else next(unused)
            for x in sample.operands
        ]
        return cls(op(*args, **sample.attrs), inputs, extents)

    def with_unknown_extents(self):
        """The same call with `ANY` for each extent that the operator does not insist on knowing."""
        places = [
            (position, axis)
            for position, param in enumerate(self.inputs)
            for axis, extent in enumerate(param.shape)
            if isinstance(extent, int)
        ]
        with contextlib.suppress(baton.BatonError):
            return self._forgetting(places)
        case = self
        for place in places:
            with contextlib.suppress(baton.BatonError):
                case = case._forgetting([place])
        return case

    def _forgetting(self, places):
        params = {}
        for position, old in enumerate(self.inputs):
            shape = [graph.ANY if (position, axis) in places else n for axis, n in enumerate(old.shape)]
            params[old] = graph.Var(old.name, type=graph.tensor_type(shape, old.dtype))
        inputs = {params[old]: x for old, x in self.inputs.items()}
        return Case(graph.substitute(self.call, params), inputs, self.extents)

    def in_dtype(self, dtype):
        """Return the same call with `dtype` in place of float32, or None if the operator refuses that."""
        params = {
            x: graph.Var(x.name, type=graph.tensor_type(x.shape, dtype)) if x.dtype is float32 else x
            for x in self.inputs
        }
        with np.errstate(over="ignore"), contextlib.suppress(baton.BatonError):
            inputs = {params[x]: value.astype(params[x].dtype.numpy) for x, value in self.inputs.items()}
            return Case(graph.substitute(self.call, params), inputs, self.extents)
        return None

    @property
    def by_definition(self):
        """The answer of the operator's expansion, or of its loops on the evaluator."""
        operands = [graph.evaluate(arg, self.inputs | self.extents) for arg in self.call.args]
        return apply_definition(self.call.op, operands, self.call.attrs.with_extents(self.extents))

    @property
    def expansion(self):
        def expand(operands):
            return self.call.op.expand(graph.items(operands), self.call.attrs, None)

        return ops.with_named_extents(graph.Tuple(self.call.args), expand)

    @property
    def module(self):
        return graph.Module.of(self.inputs, self.call)

    @property
    def expected(self):
        return graph.evaluate(self.call, self.inputs | self.extents)

    def assert_gives(self, actual):
        """Require `actual` to be the reference's answer, to the accuracy of the operator."""
        assert_call_gives(self.call, flatten(actual), flatten(self.expected))


def program_of(cases, target, **options):
    functions = {f"sample_{number}": case.module.main for number, case in enumerate(cases)}
    return compile_module(
        infer_types(graph.Module(functions)), Options(parse_target(target, 2), **options), list(functions)
    )


def assert_compiled_alike(cases, target="cpu", **options):
    """Run each case as native code against its reference. They are one program, so LLVM starts once."""
    functions = [f"sample_{number}" for number in range(len(cases))]
    machine = Machine(program_of(cases, target, **options), 2)
    for name, case in zip(functions, cases, strict=True):
        actual = machine.call(machine.entry(name), [np.asarray(x, order="C") for x in case.inputs.values()])
        case.assert_gives(actual)


def llvm_ir_of(model, target="cpu"):
    texts = []

    class Reader(Observer):
        def before_machine_code(self, llvm_ir):
            texts.append(llvm_ir)

    baton.compile(model, target, observer=Reader())
    (text,) = texts
    return text


def require_programs(*names):
    """Skip the test where one is missing. CI installs them all, so there it is a failure."""
    if missing := [name for name in names if not shutil.which(name)]:
        give_up = pytest.fail if os.environ.get("BATON_REQUIRE_PROGRAMS") else pytest.skip
        give_up(f"this needs {' and '.join(missing)} on the PATH")


def in_a_child(work):
    """The exit code of a forked process that does `work`."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            signal.alarm(120)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
