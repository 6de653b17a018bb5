"""`PrimFunc`, a face on a kernel of the loop IR."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from baton import scalar
from baton.base.display import Displayed
from baton.base.errors import ShapeError
from baton.base.span import Span, here
from baton.loops import Kernel
from baton.tvm.runtime.kernels import without_result
from baton.tvm.tir.buffer import Buffer, bind_layouts
from baton.tvm.tir.expr import prim
from baton.tvm.tir.stmt import Stmt, native_stmt


@dataclass(frozen=True)
class Block:
    """Where one of TVM's blocks is to be found in loops, which have none."""

    buffer: scalar.Buffer
    """What it computes."""
    written_at: Span | None = None
    """The span of its last store, which tells it from other blocks that write the buffer."""
    parent: str | None = None
    inner_loops: frozenset[scalar.Var] = frozenset()
    is_initial: bool = False
    """Whether it is the start of a reduction, and so the buffer's first store."""


class PrimFunc(Displayed):
    native: Kernel
    attrs: dict[str, Any]
    blocks: Mapping[str, Block]
    """The named blocks, for `tir.Schedule`. Any other buffer's name is a block's too."""

    def __init__(
        self,
        params: Sequence[Any],
        body: Any,
        ret_type: object = None,
        buffer_map: Mapping[Any, Buffer] | None = None,
        attrs: Any = None,
        span: object = None,
    ) -> None:
        given = [(buffer_map or {}).get(param, param) for param in params]
        layouts = [(param, param.native) for param in given if isinstance(param, Buffer)]
        loops, _, demands = bind_layouts(native_stmt(body), layouts)
        self.native = Kernel("main", tuple(map(native_param, given)), loops, tuple(demands))
        self.attrs, self.blocks = {key: attrs[key] for key in attrs.keys()} if attrs else {}, {}  # noqa: SIM118

    @classmethod
    def over(
        cls,
        native: Kernel,
        attrs: Mapping[str, Any] | None = None,
        blocks: Mapping[str, Block] | None = None,
    ) -> Self:
        face = object.__new__(cls)
        face.native, face.attrs, face.blocks = native, dict(attrs or {}), dict(blocks or {})
        return face

    def as_baton(self) -> Kernel:
        return self.native

    @property
    def params(self) -> list[Any]:
        """A buffer is its own handle."""
        return [
            Buffer(p) if isinstance(p, scalar.Buffer) else prim(p) for p in without_result(self.native.params)
        ]

    @property
    def buffer_map(self) -> dict[Buffer, Buffer]:
        return {param: param for param in self.params if isinstance(param, Buffer)}

    @property
    def body(self) -> Stmt:
        return Stmt(self.native.body)

    def with_kernel(self, kernel: Kernel) -> Self:
        changed = copy.copy(self)
        changed.native = kernel
        return changed

    def named(self, name: str) -> Self:
        return self if name == self.native.name else self.with_kernel(replace(self.native, name=name))

    def with_body(self, new_body: Any, span: object = None) -> Self:
        return self.with_kernel(replace(self.native, body=native_stmt(new_body)))

    def with_attr(self, attr_key_or_dict: Any, attr_value: Any = None) -> Self:
        added = {attr_key_or_dict: attr_value} if isinstance(attr_key_or_dict, str) else attr_key_or_dict
        changed = copy.copy(self)
        changed.attrs = {**self.attrs, **added}
        return changed

    with_attrs = with_attr

    def without_attr(self, attr_key: str) -> Self:
        changed = copy.copy(self)
        changed.attrs = {key: value for key, value in self.attrs.items() if key != attr_key}
        return changed

    def same_as(self, other: object) -> bool:
        return isinstance(other, PrimFunc) and other.native is self.native

    def __deepcopy__(self, _: object) -> Self:
        return copy.copy(self)

    def __str__(self) -> str:
        from baton.tvm.script.printer import script_of

        return script_of(self)

    def __repr__(self) -> str:
        return repr(self.native).replace("Kernel", "PrimFunc", 1)


def native_param(param: Any) -> scalar.Buffer | scalar.Var:
    found = param.as_baton() if hasattr(param, "as_baton") else param
    if not isinstance(found, scalar.Buffer | scalar.Var):
        raise ShapeError(f"a parameter must be a tensor, a buffer or a variable, not {param!r}", span=here())
    return found
