"""A call that TVM 0.19 accepts binds its arguments to the same parameters here, with the same defaults.

A function may accept more: further optional parameters, or a default where TVM has none.
"""

import ast
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

from baton import tvm

REQUIRED = inspect.Parameter.empty
PER_AXIS = ("padding", "strides", "dilation")
"""Relay repeats these for each axis, so that `0`, `(0, 0)` and `(0, 0, 0, 0)` are one default."""
SAME_MEANING = {"tvm.tir.schedule.Trace.show": {"black_format": None}}


def read_signatures():
    found, namespace = {}, ""
    for line in Path(__file__).with_name("signatures.txt").read_text().splitlines():
        if line.startswith("["):
            namespace = line.strip("[]")
        elif line and not line.startswith("#"):
            names, _, parameters = line.partition(" (")
            found.update({f"{namespace}.{name}": parameters[:-1] for name in names.split()})
    return found


SIGNATURES = read_signatures()


def resolve(name):
    owner, _, last = name.rpartition(".")
    if not owner:
        return tvm
    return getattr(resolve(owner), last, None) or importlib.import_module(f"baton.{name}")


def defaults_of(arguments, defaults):
    values = [REQUIRED if x is None else ast.literal_eval(x) for x in defaults]
    padded = [REQUIRED] * (len(arguments) - len(values)) + values
    return {x.arg: value for x, value in zip(arguments, padded, strict=True)}


def is_same_default(name, ours, theirs):
    if theirs is REQUIRED or ours is REQUIRED or theirs is ...:
        return theirs is REQUIRED or ours is not REQUIRED
    return set(np.ravel(ours)) == set(np.ravel(theirs)) if name in PER_AXIS else ours == theirs


def differences(function, parameters, overrides=()):
    theirs = ast.parse(f"def f({parameters}): ...").body[0].args
    positional = defaults_of(theirs.args, theirs.defaults)
    named = positional | defaults_of(theirs.kwonlyargs, theirs.kw_defaults) | dict(overrides)
    ours = {name: x for name, x in inspect.signature(function).parameters.items() if name != "self"}
    kinds = {x.kind for x in ours.values()}
    leading = [name for name, x in ours.items() if x.kind is x.POSITIONAL_OR_KEYWORD][: len(positional)]
    if leading != list(positional):
        yield f"it starts with {leading}"
    for name, default in named.items():
        if name not in ours:
            yield f"it lacks {name}"
        elif not is_same_default(name, ours[name].default, default):
            yield f"the default of {name} is {ours[name].default!r}"
    for name, x in ours.items():
        is_needed = x.default is REQUIRED and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
        if is_needed and name not in named and not theirs.vararg:
            yield f"it needs {name}"
    if theirs.kwarg and inspect.Parameter.VAR_KEYWORD not in kinds:
        yield "it takes no other keywords"


@pytest.mark.parametrize("namespace", dict.fromkeys(name.rpartition(".")[0] for name in SIGNATURES))
def test_functions_have_tvms_parameters(namespace):
    assert not [
        f"{name}({parameters}): {difference}"
        for name, parameters in SIGNATURES.items()
        if name.rpartition(".")[0] == namespace
        for difference in differences(resolve(name), parameters, SAME_MEANING.get(name, ()))
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda data, axis=0: None,
        lambda axis=0, x=None: None,
        lambda x, axis=1: None,
        lambda x, axis: None,
        lambda x, /, axis=0: None,
        lambda x, axis=0, *, mode: None,
        lambda *args, **kwargs: None,
    ],
    ids=["name", "order", "default", "no default", "only by position", "one more", "hidden"],
)
def test_each_kind_of_difference_is_found(function):
    assert list(differences(function, "x, axis=0"))
