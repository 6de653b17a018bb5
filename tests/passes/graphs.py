"""Small graphs, and what a pass leaves of them."""

import collections
import re
import string

import numpy as np

import baton
from baton import graph
from baton.backends.cpu.target import CpuTarget
from baton.backends.groups import members_of
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize
from baton.frontends.relay.text import parse
from baton.graph.equality import structurally_equal
from baton.graph.inference import infer_types
from baton.graph.printer import text_of
from baton.graph.samples import draw
from baton.graph.verify import verify
from tests.support import assert_same, flatten

AVX2 = CpuTarget.parse("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", 2)


def var(type, name="x"):
    return graph.Var(name, type=type)


def weights(*shape, dtype="float32"):
    return graph.constant(np.random.default_rng(shape).uniform(0.5, 1.5, shape), dtype)


def function_of(*results):
    return module_of(*results).main


def module_of(*results):
    """Its inputs are the variables that the results use, in the order of their first use."""
    return graph.Module.of([n for n in graph.walk(*results) if isinstance(n, graph.Var)], results)


def calls(function):
    return " ".join(call.op.name.partition(".")[2] for call in members_of(function))


def groups(function):
    return [calls(n.function) for n in graph.walk(function.body) if isinstance(n, graph.Apply)]


def kernels(*results, level=3):
    """The operators in each kernel, after the whole pipeline."""
    options = Options(AVX2, level)
    return groups(optimize(function_of(*results), options).fused)


def parsed(params, body, constants):
    """Read a function from text, in which `$name` stands for the array of that name in `constants`.

    Its values may have names, where Relay's text has only numbers.
    """
    for number, name in enumerate(re.findall(r"%(\w+) = ", body)):
        body = re.sub(rf"%{name}\b", f"%{number}", body)
    places = {name: f"meta[relay.Constant][{number}]" for number, name in enumerate(constants)}
    text = string.Template(f"def @main({params}) {{ {body} }}").substitute(places)
    tables = {"relay.Constant": [graph.constant(value) for value in constants.values()]}
    return infer_types(parse(text, tables=tables).module).main


def assert_rewrites(step, params, before, after, **constants):
    """Require the pass `step` to turn one text into the other, and the result to be sound.

    The two texts are also evaluated, so that a wrong expectation cannot be written down.
    """
    original, expected = (parsed(params, body, constants) for body in (before, after))
    result = step(original)
    verify(result)
    _assert_reads_back_as(result, expected)
    inputs = [
        draw(x.type, collections.defaultdict(lambda: 3), np.random.default_rng(0)) for x in original.params
    ]
    answers = [baton.compile(graph.Module({"main": f}), "reference")(*inputs) for f in (expected, original)]
    assert_same(*map(flatten, answers))


def assert_keeps(step, params, body, **constants):
    """Require the pass `step` to leave a function as it is."""
    original = parsed(params, body, constants)
    _assert_reads_back_as(step(original), original)


def _assert_reads_back_as(result, expected):
    text = text_of(graph.Module({"main": result}), metadata=True)
    assert structurally_equal(infer_types(parse(text).module).main, expected), (
        f"the pass gave\n{baton.dump(result)}"
    )
