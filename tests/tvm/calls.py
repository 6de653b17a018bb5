"""Calls of Relay's Python functions, each with the answer that NumPy gives."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytest

from baton import tvm
from baton.tvm import relay
from tests.support import assert_same, flatten

_random = np.random.default_rng(0)


def floats(*shape, low=-2.0, high=2.0):
    return _random.uniform(low, high, shape).astype("float32")


def f32(values):
    return np.array(values, "float32")


def i32(values):
    return np.array(values, "int32")


@dataclass
class Dynamic:
    """An argument that may be a plain value or an expression."""

    value: object
    dtype: str = "int64"


@contextmanager
def refused(words, kind=tvm.TVMError):
    """`pytest.raises(match=)` would also find `words` in the line of the test that the error quotes."""
    with pytest.raises(kind) as refusal:
        yield
    error = refusal.value
    assert isinstance(error, tvm.TVMError)
    assert words in f"{error.subject}: {error.message} {error.notes} {error.hint}"


def function(path):
    return reduce(getattr, path.split("."), relay)


def case(path, expected, /, **arguments):
    """`arguments` have their documented names, in the documented order. Arrays are operands."""
    return pytest.param(path, expected, arguments, id=path)


def value_of(result):
    return result.numpy() if hasattr(result, "numpy") else [value_of(field) for field in result]


def check(path, expected, arguments):
    is_dynamic = any(isinstance(x, Dynamic) for x in arguments.values())
    for form in ["plain", "constant", "variable"] if is_dynamic else ["plain"]:
        for by_name in (False, True):
            inputs = {}
            given = {name: _argument(x, form, inputs) for name, x in arguments.items()}
            call = function(path)(**given) if by_name else function(path)(*given.values())
            if isinstance(call, relay.TupleWrapper):
                assert len(call) == len(expected)
                call = call.astuple()
            if is_dynamic:
                assert call.op.name.startswith("dyn.") == (form == "variable")
            run = relay.create_executor().evaluate(relay.Function(list(inputs), call))
            assert_same(flatten(value_of(run(*inputs.values()))), list(map(_narrowed, flatten(expected))))


def _argument(x, form, inputs):
    if isinstance(x, Dynamic):
        if form != "variable":
            return x.value if form == "plain" else relay.const(x.value, x.dtype)
        x = np.array(x.value, x.dtype)
    if isinstance(x, list):
        return [_argument(each, form, inputs) for each in x]
    if not isinstance(x, np.ndarray):
        return x
    inputs[var := relay.var(f"x{len(inputs)}", shape=x.shape, dtype=x.dtype)] = x
    return var


def _narrowed(x):
    """Every case is in 32 bits or fewer, which NumPy often widens."""
    x = np.asarray(x)
    return x.astype({"float64": "float32", "int64": "int32"}.get(x.dtype.name, x.dtype))
