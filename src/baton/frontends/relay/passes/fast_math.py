"""Name the operators that a back end may approximate. Baton's give the same results as the exact ones."""

from __future__ import annotations

from baton.base.rewrite import rule
from baton.frontends.relay.passes.calls import applying, call, named
from baton.graph import Call, Node

_FAST = {"exp": "fast_exp", "erf": "fast_erf", "tanh": "fast_tanh", "nn.softmax": "nn.fast_softmax"}


@rule(*named(" ".join(_FAST)))
def use_fast_form(n: Call, _: None) -> Node:
    return call(_FAST[n.op.name], *n.args, **n.attrs)


fast_math = applying(use_fast_form)
