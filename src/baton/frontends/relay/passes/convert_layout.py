"""Give operators the layouts that are asked for, and carry those layouts through the calls that follow.

A value in a new layout is converted back only for a reader that cannot take it as it is.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from baton.base.errors import ShapeError
from baton.base.span import located
from baton.frontends.relay.ops.geometry import permutation
from baton.frontends.relay.ops.reductions import reduced_axes
from baton.frontends.relay.passes.calls import applying, call, is_call
from baton.frontends.relay.passes.fusion_classes import fusion_of
from baton.frontends.relay.passes.transposes import TRANSPOSE_RULES
from baton.graph import Call, Function, Fusion, GetItem, Node, TensorType, Tuple, items
from baton.graph.expr import rebuild

_ALONG_AN_AXIS = (
    "nn.bias_add",
    "nn.lrn",
    "nn.prelu",
    "nn.batch_norm",
    "nn.layer_norm",
    "nn.softmax",
    "nn.log_softmax",
    "split",
)
_REDUCTIONS = ("sum", "prod", "max", "min", "mean", "all", "any")
_cancel_transforms = applying(*TRANSPOSE_RULES)


@dataclass(frozen=True)
class _Moved:
    """A tensor that the program has in the layout `old`, computed in `new`; or a tuple with such fields."""

    value: Node
    old: str
    new: str

    def axis(self, axis: int) -> int:
        return self.new.index(self.old[axis])

    def of(self, value: Node) -> _Moved:
        return _Moved(value, self.old, self.new)


def convert_layout(function: Function, wanted: Mapping[str, Sequence[str]]) -> Function:
    """`wanted` has, by an operator's name, the layout of its data and of its kernel if it has one."""
    return _cancel_transforms(function.with_body(rebuild(function.body, _Conversion(wanted).change)))


def _transformed(x: Node, source: str, target: str) -> Node:
    permutation(source, target)  # It refuses blocked layouts, which the operators do not take.
    return x if source == target else call("layout_transform", x, src_layout=source, dst_layout=target)


class _Conversion:
    def __init__(self, wanted: Mapping[str, Sequence[str]]) -> None:
        self._wanted = wanted
        self._moved: dict[Node, _Moved] = {}
        """By the node that converts each back."""
        self._inputs: dict[tuple[Node, str, str], Node] = {}

    def change(self, _: Node, n: Node) -> Node:
        if isinstance(n, GetItem) and isinstance(n.tuple, Tuple):
            return n.tuple.fields[n.index]
        with located(n.span):
            moved = self._converted(n) if isinstance(n, Call) and n.args else None
            if moved is None:
                return n
            if isinstance(moved.value.type, TensorType):
                return self._restored(moved)
            fields = items(moved.value)
            return Tuple(
                tuple([self._restored(moved.of(x)) if x.rank == len(moved.old) else x for x in fields])
            )

    def _restored(self, moved: _Moved) -> Node:
        restored = _transformed(moved.value, moved.new, moved.old)
        if moved.new != moved.old:
            self._moved[restored] = moved
        return restored

    def _in_layout(self, x: Node, old: str, new: str) -> Node:
        if (moved := self._moved.get(x)) and permutation(moved.old, moved.new) == permutation(old, new):
            return moved.value
        return self._inputs.setdefault((x, old, new), _transformed(x, old, new))

    def _broadcastable(self, x: Node, like: _Moved) -> Node:
        if all(extent == 1 for extent in x.shape):
            return x
        missing = len(like.old) - x.rank
        whole = call("expand_dims", x, axis=0, num_newaxis=missing) if missing else x
        return self._in_layout(whole, like.old, like.new)

    def _converted(self, n: Call) -> _Moved | None:
        (x, *rest), moved = n.args, self._moved.get(n.args[0])
        if n.op.name in self._wanted:
            return self._as_wanted(n, *self._wanted[n.op.name])
        if is_call(n, "concatenate") and isinstance(x, Tuple):
            moved = next(filter(None, map(self._moved.get, x.fields)), None)
            if moved is None:
                return None
            pieces = Tuple(tuple([self._in_layout(y, moved.old, moved.new) for y in x.fields]))
            return moved.of(n.op(pieces, axis=moved.axis(n.attrs["axis"])))
        if moved and (attrs := _attrs_after(n, moved)) is not None:
            result = n.op(moved.value, *rest, **(n.attrs | attrs))
            return _after_reduction(n, result, moved) if is_call(n, *_REDUCTIONS) else moved.of(result)
        moved = next(filter(None, map(self._moved.get, n.args)), None)
        if moved and _is_pointwise(n) and n.rank == len(moved.old):
            return moved.of(n.op(*(self._broadcastable(y, moved) for y in n.args), **n.attrs))
        return None

    def _as_wanted(self, n: Call, layout: str, kernel_layout: str = "default") -> _Moved:
        key = "data_layout" if "data_layout" in n.attrs else "layout"
        if key not in n.attrs or len(n.args) > 1 + ("kernel_layout" in n.attrs):
            raise ShapeError(f"the layout of {n.op.name} cannot be converted", span=n.span)
        (x, *weights), attrs = n.args, {key: layout} | dict.fromkeys({"out_layout"} & n.attrs.keys(), "")
        if weights:
            attrs["kernel_layout"] = (
                _usual_kernel_layout(n, layout) if kernel_layout == "default" else kernel_layout
            )
            weights = [self._in_layout(weights[0], n.attrs["kernel_layout"], attrs["kernel_layout"])]
        result = n.op(self._in_layout(x, n.attrs[key], layout), *weights, **(n.attrs | attrs))
        return _Moved(result, n.attrs.get("out_layout") or n.attrs[key], layout)


def _is_pointwise(n: Call) -> bool:
    """Whether it treats all axes alike, which one with an axis or a shape among its attributes does not."""
    is_plain = isinstance(n.type, TensorType) and not n.op.name.endswith("_like")
    has_no_axes = n.attrs.keys() <= {"dtype", "alpha", "a_min", "a_max", "multiplier", "shift"}
    return is_plain and has_no_axes and bool(n.op.samples) and fusion_of(n) is Fusion.ELEMENTWISE


def _attrs_after(n: Call, moved: _Moved) -> dict[str, Any] | None:
    """The attributes that change if the first operand, and with it the result, is in the new layout."""
    if is_call(n, *_ALONG_AN_AXIS):
        return {"axis": moved.axis(n.attrs["axis"])}
    if is_call(n, *_REDUCTIONS) and (
        axes := reduced_axes(len(moved.old), n.attrs["axis"], n.attrs["exclude"])
    ):
        return {"axis": sorted(map(moved.axis, axes)), "exclude": False}
    if is_call(n, "nn.pad"):
        return {"pad_width": [n.attrs["pad_width"][axis] for axis in permutation(moved.old, moved.new)]}
    if len(n.args) == 1 and n.attrs.get("layout") == moved.old and not n.attrs.get("out_layout"):
        return {"layout": moved.new}
    return {} if is_call(n, "nn.dropout") else None


def _after_reduction(n: Call, result: Node, moved: _Moved) -> _Moved:
    axes = () if n.attrs["keepdims"] else reduced_axes(len(moved.old), n.attrs["axis"], n.attrs["exclude"])
    gone = dict.fromkeys(ord(moved.old[axis]) for axis in axes)
    return _Moved(result, moved.old.translate(gone), moved.new.translate(gone))


def _usual_kernel_layout(n: Call, layout: str) -> str:
    space = layout.replace("N", "").replace("C", "")
    if layout[-1] != "C":
        return ("IO" if n.op.name.endswith("transpose") else "OI") + space
    is_depthwise = n.attrs.get("groups", 1) > 1 and n.args[1].shape[n.attrs["kernel_layout"].index("I")] == 1
    return space + ("OI" if is_depthwise else "IO")
