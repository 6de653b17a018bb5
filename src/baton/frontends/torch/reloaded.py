"""Mend what `torch.export.load` leaves out of a program, so that PyTorch can trace it again."""

from __future__ import annotations

import copy

import sympy
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from baton.frontends.torch.assumptions import shape_environment
from baton.frontends.torch.private import ValueRanges, tree_unflatten


def mended(program: ExportedProgram) -> ExportedProgram:
    if (environment := shape_environment(program)) is None:
        return program
    # A derived dimension, such as `2*n + 1`, comes back as if it were a symbol, and its root has no example.
    examples = environment.backed_var_to_val
    for formula in [x for x in examples if not x.is_Symbol]:
        for root in formula.free_symbols - examples.keys():
            (examples[root],) = sympy.solve(formula - examples[formula], root)
    for formula in [x for x in environment.var_to_range if not x.is_Symbol]:
        del environment.var_to_range[formula]
    # The first trace took every extent to be at least 2. Unless this one does, it guards against 1.
    for symbol, bounds in environment.var_to_range.items():
        if bounds.lower < 2 <= examples.get(symbol, 0):
            environment.var_to_range[symbol] = ValueRanges(2, bounds.upper)
    if program.example_inputs:
        return program
    # Guards are saved as text, which a new trace goes through only if there are examples to name inputs by.
    specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    inputs = [node.meta.get("val") for spec, node in specs if spec.kind is InputKind.USER_INPUT]
    program = copy.copy(program)
    program._example_inputs = tree_unflatten(inputs, program.call_spec.in_spec)
    return program
