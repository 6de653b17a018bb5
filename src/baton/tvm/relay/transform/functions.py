"""The passes that make functions, and those that open them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from baton import graph
from baton.frontends.relay.language.eta_expand import eta_expand
from baton.frontends.relay.language.inline_marked import inline_marked_globals
from baton.frontends.relay.language.lift_lambdas import lift_lambdas
from baton.frontends.relay.language.normal_forms import bind_effects
from baton.frontends.relay.patterns.regions import partition
from baton.frontends.relay.text import parse
from baton.graph.printer import text_of
from baton.tvm.ir.base import face_of
from baton.tvm.relay.dataflow_pattern import as_pattern
from baton.tvm.relay.transform.standard import NativePass, on_each, standard


@standard(1)
def LambdaLift() -> NativePass:
    return lift_lambdas


@standard(1)
def Inline() -> NativePass:
    return lambda module: inline_marked_globals(bind_effects(module))


@standard(1)
def EtaExpand(expand_constructor: bool = False, expand_global_var: bool = False) -> NativePass:
    kinds = (graph.Constructor,) * expand_constructor + (graph.Global,) * expand_global_var
    return on_each(lambda function: eta_expand(function, kinds))


@standard(0)
def MergeComposite(pattern_table: Sequence[Sequence[Any]]) -> NativePass:
    """Each row is a name, a pattern and maybe a check. Earlier rows come first."""

    def merged(root: graph.Node, name: str, pattern: Any, check: Any = None) -> graph.Node:
        accepts = check and (lambda n: bool(check(face_of(n))))
        return partition(as_pattern(pattern), root, {"Composite": name}, accepts)

    def merge(function: graph.Function) -> graph.Function:
        for row in pattern_table:
            function = function.with_body(merged(function.body, *row))
        return function

    return lambda module: on_each(merge)(bind_effects(module))


@standard(0)
def AnnotateSpans() -> NativePass:
    """Each node's span becomes its place in the module's text."""
    return lambda module: parse(text_of(module, metadata=True), "GeneratedSource").module
