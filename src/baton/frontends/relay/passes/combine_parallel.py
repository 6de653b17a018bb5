"""Run layers that read the same data as one layer, on their weights joined, and slice its result.

The elementwise calls that all the branches go on with, such as a bias and a rectifier, are joined too.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from baton.base.node import post_order
from baton.base.span import located
from baton.frontends.relay.passes.calls import along, call, is_call, is_static
from baton.graph import Call, Constant, Function, Node, Tuple, items, walk
from baton.graph.expr import users
from baton.graph.scopes import Scopes

_POINTWISE = (
    "add",
    "subtract",
    "multiply",
    "divide",
    "nn.bias_add",
    "nn.relu",
    "nn.leaky_relu",
    "clip",
    "sigmoid",
    "tanh",
)


def combine_parallel(function: Function, name: str, fewest: int, to_batch: bool = False) -> Function:
    """For sets of at least `fewest` calls of `name`. `to_batch` makes dense layers a `nn.batch_matmul`."""
    readers, home = users(walk(function)), Scopes(function).home
    # What depends on no layer and no `let` is there for every branch, so joining such values makes no cycle.
    ready: set[Node] = {param for n in readers if isinstance(n, Function) for param in n.params}
    siblings: dict[Hashable, list[Call]] = defaultdict(list)
    for n in readers:
        if is_call(n, name):
            if n.args[1] in ready and is_static(n.args[1]) and n.attrs.get("groups", 1) == 1:
                siblings[n.args[0], home[n], _kind(n, to_batch)].append(n)
        elif isinstance(n, Constant | Call) and ready.issuperset(n.operands):
            ready.add(n)

    slices: dict[Node, Node] = {}
    for layers in siblings.values():
        if len(layers) >= max(fewest, 2):
            with located(layers[0].span):
                joint = _Batch(layers) if to_batch and layers[0].rank == 2 else _Channels(layers)
                while steps := _next_steps(joint.branches, readers, ready):
                    if not joint.extend(steps):
                        break
                slices.update(zip(joint.branches, joint.parts(), strict=True))

    done: dict[Node, Node] = {}
    for n in post_order([function.body], lambda n: (slices[n],) if n in slices else n.operands):
        done[n] = done[slices[n]] if n in slices else n.with_operands(tuple([done[x] for x in n.operands]))
    return function.with_body(done[function.body])


def _axes(layer: Call) -> tuple[int, int]:
    """Where the weight and the result have the result's channels."""
    if "kernel_layout" in layer.attrs:
        layout = layer.attrs["out_layout"] or layer.attrs["data_layout"]
        return layer.attrs["kernel_layout"].index("O"), layout.index("C")
    return layer.args[1].rank - 1 - layer.attrs.get("transpose_b", True), layer.rank - 1


def _kind(layer: Call, to_batch: bool) -> Hashable:
    """What layers must have in common."""
    w, shared = layer.args[1], layer.attrs | {"channels": None, "units": None, "kernel_size": None}
    return (
        shared,
        w.dtype,
        tuple([n for axis, n in enumerate(w.shape) if to_batch or axis != _axes(layer)[0]]),
    )


def _next_steps(branches: Sequence[Call], readers: dict[Node, list[Node]], ready: set[Node]) -> list[Call]:
    """The one reader of each branch, if they are alike and their other operands can be joined."""
    steps = [readers[x][0] for x in branches if len(readers[x]) == 1]
    alike = [
        step
        for x, step in zip(branches, steps, strict=False)
        if is_call(step, *_POINTWISE)
        and step.args[0] is x
        and step.type is x.type
        and all(y in ready and is_static(y) for y in step.args[1:])
    ]
    return alike if len(alike) == len(branches) and len({(s.op, s.attrs) for s in alike}) == 1 else []


def _operand(step: Call) -> Node:
    """The second operand, with the rank of the first."""
    y = along(step.args[1], step.attrs["axis"], step.rank) if step.op.name == "nn.bias_add" else step.args[1]
    return call("expand_dims", y, axis=0, num_newaxis=step.rank - y.rank) if y.rank < step.rank else y


class _Channels:
    """Branches side by side along the channels."""

    def __init__(self, layers: list[Call]) -> None:
        first, (weight_axis, self._axis) = layers[0], _axes(layers[0])
        weights = call("concatenate", Tuple(tuple([x.args[1] for x in layers])), axis=weight_axis)
        count = dict.fromkeys({"channels", "units"} & first.attrs.keys(), weights.shape[weight_axis])
        self.branches, self.value = layers, first.op(first.args[0], weights, **(first.attrs | count))

    def extend(self, steps: list[Call]) -> bool:
        first = steps[0]
        if len(first.args) == 1:
            self.value = first.op(self.value, **first.attrs)
        elif (joined := self._joined(list(map(_operand, steps)))) is None:
            return False
        else:
            self.value = call(first.op.name.removeprefix("nn.bias_"), self.value, joined)
        self.branches = steps
        return True

    def _joined(self, operands: list[Node]) -> Node | None:
        others = {y.shape[: self._axis] + y.shape[self._axis + 1 :] for y in operands}
        pairs = zip(operands, self.branches, strict=True)
        fits = len(others) == 1 and all(y.shape[self._axis] == x.shape[self._axis] for y, x in pairs)
        return call("concatenate", Tuple(tuple(operands)), axis=self._axis) if fits else None

    def parts(self) -> list[Node]:
        ends = itertools.pairwise([0, *itertools.accumulate(x.shape[self._axis] for x in self.branches)])
        return [
            call("strided_slice", self.value, begin=[a], end=[b], strides=[1], axes=[self._axis])
            for a, b in ends
        ]


class _Batch(_Channels):
    """Dense layers of one size, as the items of a batch."""

    def __init__(self, layers: list[Call]) -> None:
        x, w = (call("stack", Tuple(tuple([layer.args[i] for layer in layers])), axis=0) for i in (0, 1))
        self.branches, self.value = (
            layers,
            call("nn.batch_matmul", x, w, out_dtype=layers[0].attrs["out_dtype"]),
        )

    def _joined(self, operands: list[Node]) -> Node | None:
        return call("stack", Tuple(tuple(operands)), axis=0) if len({y.type for y in operands}) == 1 else None

    def parts(self) -> list[Node]:
        pieces = call("split", self.value, indices_or_sections=len(self.branches), axis=0)
        return [call("squeeze", piece, axis=[0]) for piece in items(pieces)]
