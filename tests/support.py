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
from baton.api.compile import target_of
from baton.base.numerics import TOLERANCE
from baton.compiler.options import Options
from baton.compiler.pipeline import compile_module
from baton.graph.inference import infer_types
from baton.graph.samples import draw, type_of_operand
from baton.graph.types import symbols_in
from baton.runtime.machine import Machine
from fuzz.targets import runnable_targets as runnable_targets


def assert_same(actual, expected, tolerance=None):
    """Equal dtypes and shapes; equal integers, NaNs and infinities; other floats within the tolerance."""
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for a, e in zip(actual, expected, strict=True):
            assert_same(a, e, tolerance)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.name not in TOLERANCE:
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = tolerance or TOLERANCE[expected.dtype.name]
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype("float64"), expected.astype("float64")
    # One huge element must not excuse errors in the ordinary ones.
    scale = min(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1e3)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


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


def program_of(cases, target, **options):
    functions = {f"sample_{number}": case.module.main for number, case in enumerate(cases)}
    return compile_module(
        infer_types(graph.Module(functions)), Options(target_of(target, 2), **options), list(functions)
    )


def assert_compiled_alike(cases, target="cpu", **options):
    """Run each case as native code against its reference. They are one program, so LLVM starts once."""
    functions = [f"sample_{number}" for number in range(len(cases))]
    machine = Machine(program_of(cases, target, **options), 2)
    for name, case in zip(functions, cases, strict=True):
        actual = machine.call(machine.entry(name), [np.asarray(x, order="C") for x in case.inputs.values()])
        assert_same(flatten(actual), flatten(case.expected))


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
