"""Small graphs, and what a pass leaves of them."""

import numpy as np

from baton import graph
from baton.backends.cpu.target import CpuTarget
from baton.backends.groups import members_of
from baton.compiler.emitters import emitter_for
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize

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
    return groups(optimize(function_of(*results), emitter_for(options), options))
