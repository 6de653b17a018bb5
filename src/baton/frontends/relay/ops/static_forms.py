"""The `dyn.*` operators take as operands what their static forms take as attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from baton.base.dtype import Array
from baton.frontends.relay.ops.vocabulary import composite
from baton.graph import Attrs, Call, Constant, Node, Operator
from baton.graph.reference import Value, apply_operator
from baton.graph.samples import Sample

STATIC_FORMS: dict[Operator, Callable[[Call], Node | None]] = {}
"""For a call whose dynamic operands are constants, the same call with them as attributes; else None."""


def dynamic_form(
    static: Operator,
    *names: str,
    read: Callable[[Array], Any] = np.ndarray.tolist,
    samples: Sequence[Sample],
    reference: Callable[..., Value] | None = None,
) -> Callable[[Callable[..., Node]], Operator]:
    """Define `dyn.NAME`, whose last operands, passed through `read`, are the attributes `names` of `static`.

    That gives it its entry in `STATIC_FORMS` and, unless it has one of its own, its reference.
    """
    count = len(names)

    def static_attrs(values: Sequence[Array], attrs: Mapping[str, Any]) -> Attrs:
        shared = {name: attrs.get(name, default) for name, default in static.defaults.items()}
        values = [x.astype(np.int64) if x.dtype == np.uint64 else x for x in values]
        return Attrs(shared | dict(zip(names, map(read, values), strict=True)))

    def by_static_form(*operands: Array, **attrs: Any) -> Value:
        return apply_operator(static, operands[:-count], static_attrs(operands[-count:], attrs))

    def static_form(call: Call) -> Node | None:
        values = [x.value for x in call.args[-count:] if isinstance(x, Constant)]
        if len(values) < count:
            return None
        return static.call(call.args[:-count], static_attrs(values, call.attrs), call.span)

    def define(definition: Callable[..., Node]) -> Operator:
        name = f"dyn.{static.name}"
        dynamic = composite(name=name, reference=reference or by_static_form, samples=samples)(definition)
        STATIC_FORMS[dynamic] = static_form
        return dynamic

    return define
