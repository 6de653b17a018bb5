"""Gather calls into groups that each become one kernel.

Groups grow from their one result backwards: a call joins its readers if they are all in one group, and
nothing costly would then be computed twice. A group is at most one of: a contraction with an elementwise
epilogue, one reduction, or a row kernel (softmax, a norm) whose reductions all fold the same last axes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from baton import ops, scalar
from baton.graph import Apply, Call, Constant, Function, Fusion, Node, Var, walk
from baton.graph.expr import PRIMITIVE, is_primitive, rebuild, users
from baton.graph.scopes import Scopes
from baton.ops.slicing import MOST_SYMBOLIC_PIECES
from baton.scalar.totals import formulas_in_long_sum
from baton.tensor import axes_of

LARGEST_GROUP = 48

_MOST_MOVES = 6
"""Rearrangements in a row. Each may use its indices several times, so their text grows geometrically."""

_ALIGNED, _REPEATED = "aligned", "repeated"


@dataclass(frozen=True)
class _View:
    """How the elements of a member are read, for one element of its group's result."""

    path: Hashable
    """`_ALIGNED`: at the same indices. `_REPEATED`: each many times. Otherwise once, by this way."""
    shared_axes: int
    """How many leading indices are the result's own."""
    moves: int = 0
    """How many rearrangements lie between it and the result."""


@dataclass(eq=False)
class _Group:
    views: dict[Call, _View] = field(default_factory=dict)
    """Of each member, from the result backwards."""
    anchors: list[Call] = field(default_factory=list)
    row_axis: int | None = None
    is_closed: bool = False


def fuse(function: Function, largest: int = LARGEST_GROUP, claimed: Sequence[list[Call]] = ()) -> Function:
    """Afterwards each call is in a function marked `Primitive`, except reshapes that need no kernel.

    Each of `claimed` is a group as it stands, operands first: a back end has a template for it.
    """
    readers, home = users(_outside_groups(function)), Scopes(function).home
    epilogues = _epilogues(readers)
    group_of: dict[Node, _Group] = {}
    for calls in claimed:
        group_of |= dict.fromkeys(
            calls, _Group(dict.fromkeys(reversed(calls), _View(_REPEATED, 0)), is_closed=True)
        )
    for call in reversed([n for n in readers if isinstance(n, Call) and n not in group_of]):
        group, *others = {group_of.get(reader) for reader in readers[call]}
        if (
            group is not None
            and not others
            and not group.is_closed
            and len(group.views) < largest
            and home[call] is home[readers[call][0]]
            and _admit(call, readers[call], group, call in epilogues)
        ):
            group_of[call] = group
        elif call.op is not ops.reshape:
            group_of[call] = group = _Group()
            group.views[call] = _View(_ALIGNED, len(getattr(call.type, "shape", ())))
            _note_anchor(call, group)
    results = {next(iter(group.views)): group for group in group_of.values()}
    rebuilt: dict[Node, Node] = {}

    def change(old: Node, new: Node) -> Node:
        rebuilt[old] = _outline(list(results[old].views)[::-1], rebuilt) if old in results else new
        return rebuilt[old]

    return function.with_body(rebuild(function.body, change))


def _outside_groups(function: Function) -> list[Node]:
    nodes = list(walk(function))
    grouped = {n for inner in nodes if is_primitive(inner) for n in walk(inner) if isinstance(n, Call)}
    return [n for n in nodes if n not in grouped]


def _epilogues(readers: dict[Node, list[Node]]) -> set[Node]:
    """The contractions, and the calls that could run on their results while those are in registers."""
    found: set[Node] = set()

    def follows(x: Node, reader: Node) -> bool:
        return isinstance(reader, Call) and reader.op.fusion is Fusion.ELEMENTWISE and reader.shape == x.shape

    def is_stored(x: Node) -> bool:
        """Whether one of its several readers feeds only reductions, as the square in an RMS norm does."""
        return len(set(readers[x])) > 1 and any(
            all(isinstance(n, Call) and n.op.fusion is Fusion.REDUCTION for n in readers[reader])
            for reader in readers[x]
        )

    for n, after in readers.items():
        if isinstance(n, Call) and n.op.fusion is Fusion.CONTRACTION:
            found.add(n)
        if n in found and all(follows(n, reader) for reader in after) and not is_stored(n):
            found.update(after)
    return found


def _admit(call: Call, readers: list[Node], group: _Group, is_epilogue: bool) -> bool:
    found = [_view_of(call, reader, group) for reader in readers if isinstance(reader, Call)]
    if call.op.fusion is Fusion.OPAQUE or None in found:
        return False
    paths, shared, moves = zip(*[(v.path, v.shared_axes, v.moves) for v in found if v], strict=True)
    view = _View(paths[0] if len(set(paths)) == 1 else _REPEATED, min(shared), max(moves))
    if call.op.fusion is Fusion.MOVEMENT and view.moves >= _MOST_MOVES:
        return False
    if call.op is ops.concatenate:
        # A wide concatenation was cut into tiers to keep each kernel small, and must stay so.
        tier = [x for n in readers if n.head is ops.concatenate for x in n.operands if isinstance(x, Call)]
        if _symbolic_pieces({call, *tier, *group.views}) > MOST_SYMBOLIC_PIECES:
            return False
    in_row = group.row_axis is not None and view.shared_axes >= group.row_axis
    if call.op.fusion is Fusion.CONTRACTION:
        fits = view.path is _ALIGNED and not group.anchors
    elif is_epilogue:
        fits = view.path is _ALIGNED and group.row_axis is None
    elif call.op.fusion is Fusion.REDUCTION:
        axis = _row_axis(call)
        joins_rows = axis is not None and view.shared_axes >= axis and axis == group.row_axis
        fits = joins_rows or (
            not group.anchors and (view.path is _ALIGNED or 0 < (axis or 0) <= view.shared_axes)
        )
    else:
        fits = (
            view.path is not _REPEATED
            or in_row
            or _is_free(call)
            or _leads_to_row_reduction(call, view, group)
        )
    if fits:
        group.views[call] = view
        _note_anchor(call, group)
    return fits


def _symbolic_pieces(calls: Iterable[Call]) -> int:
    """Count the operands of those of `calls` that are concatenations of symbolic shape."""
    return sum(len(x.args) for x in calls if x.op is ops.concatenate and not x.tensor_type.is_static)


def _view_of(x: Call, reader: Call, group: _Group) -> _View | None:
    outer = group.views[reader]
    path = _REPEATED if outer.path is _REPEATED or reader.args.count(x) > 1 else (reader, x)
    match reader.op.fusion:
        case Fusion.ELEMENTWISE if x.shape == reader.shape:
            return outer
        case Fusion.ELEMENTWISE:
            same = (
                [a == b for a, b in zip(x.shape, reader.shape, strict=False)] if x.rank == reader.rank else []
            )
            return _View(_REPEATED, min(outer.shared_axes, [*same, False].index(False)), outer.moves)
        case Fusion.REDUCTION:
            return _View(reader, min(outer.shared_axes, _row_axis(reader) or 0), outer.moves)
        case Fusion.MOVEMENT if reader.op is ops.concatenate and any(map(formulas_in_long_sum, reader.shape)):
            return (
                None  # The kernel is given each piece's length as a number, with no formula to reason from.
            )
        case Fusion.MOVEMENT if reader.op is ops.concatenate or reader.op is ops.pad or not _grows(x, reader):
            # A pad that repeats elements has two reads of its operand, so a chain of them doubles at each.
            has_two_reads = reader.op is ops.pad and reader.attrs["mode"] != "constant"
            return _View(path, 0, outer.moves + (_MOST_MOVES // 2 if has_two_reads else 1))
        case Fusion.MOVEMENT:
            return _View(_REPEATED, 0, outer.moves + 1)
    return None


def _grows(x: Node, reader: Call) -> bool:
    before, after = scalar.volume(x.shape), scalar.volume(reader.shape)
    return before != after and not scalar.Facts().prove(after <= before)


def _is_free(call: Call) -> bool:
    """Whether computing it again costs no more than loading it would."""
    return call.op in (ops.reshape, ops.broadcast_to, ops.slice_, ops.iota, ops.extents, ops.cast)


def _leads_to_row_reduction(call: Call, view: _View, group: _Group) -> bool:
    """Whether `call` has one value for each row, such as the scale in a norm."""
    return not group.anchors and view.shared_axes > 0 and set(call.shape[view.shared_axes :]) == {1}


def _row_axis(reduction: Call) -> int | None:
    """The first of the axes that it folds, if those are the last ones and it keeps them."""
    rank = reduction.args[0].rank
    axes = sorted(axes_of(reduction.attrs.get("axes") or (), rank)) if reduction.attrs.get("keepdims") else []
    return axes[0] if axes and axes == list(range(axes[0], rank)) else None


def _note_anchor(call: Call, group: _Group) -> None:
    if call.op.fusion in (Fusion.REDUCTION, Fusion.CONTRACTION):
        group.anchors.append(call)
        group.row_axis = _row_axis(call) if call.op.fusion is Fusion.REDUCTION else None


def _outline(members: list[Call], rebuilt: dict[Node, Node]) -> Node:
    """One-element constants stay inside, where they become immediate operands. Templates need buffers."""
    multiplied = {x for member in members if member.op.fusion is Fusion.CONTRACTION for x in member.args}
    inner: dict[Node, Node] = {}
    params: dict[Var, Node] = {}
    for member in members:
        for x in member.args:
            if x not in inner and isinstance(x, Constant) and x.size == 1 and x not in multiplied:
                inner[x] = x
            elif x not in inner:
                inner[x] = param = Var(f"p{len(params)}", type=x.type, span=x.span)
                params[param] = rebuilt[x]
        inner[member] = member.with_operands(tuple([inner[x] for x in member.args]))
    result = members[-1]
    function = Function(tuple(params), inner[result], attrs=PRIMITIVE, span=result.span)
    return Apply(function, tuple(params.values()), type=result.type, span=result.span)
