"""A kernel's schedule, read from its loops, with the reason for each choice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from baton import scalar
from baton.backends.cpu import packed, plans
from baton.backends.cpu.kernels import TEMPLATES
from baton.backends.cpu.narrowing import narrowed
from baton.backends.cpu.packing import planned_calls
from baton.backends.cpu.plans import Plan
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.generic import SMALLEST_THREADED
from baton.backends.groups import Group
from baton.backends.plans import key_of
from baton.base.span import Span
from baton.compiler.options import Options
from baton.graph import Call, Function, Fusion, walk
from baton.loops import Kernel, LoopKind, ir
from baton.scalar import Buffer, Extent

GENERIC = "loops"

_TEMPLATES = {
    "matmul": "A matrix product runs on a register tile, against weights packed into panels.",
    "conv": "A direct convolution runs on a register tile: its rows are pixels, and its columns filters.",
    "winograd": "Tiles of the image are transformed, multiplied point by point, and transformed back.",
    "depthwise": "Each channel has one filter, so a window slides over a padded band in the cache.",
    "attention": "Rows of scores go through their softmax and on to the values, a few at a time.",
}
_PACKED = (packed.packed_matmul, packed.blocked_conv, packed.winograd_conv)


@dataclass(frozen=True)
class Estimate:
    plan: str
    cost: float
    is_chosen: bool


@dataclass(frozen=True)
class Choice:
    topic: str
    chosen: str
    why: str
    estimates: Sequence[Estimate] = ()


@dataclass(frozen=True)
class Schedule:
    template: str
    choices: Sequence[Choice]


Algorithms = Mapping[Hashable, Choice]


def algorithms_of(before: Function, after: Function, options: Options, target: CpuTarget) -> Algorithms:
    """For each contraction that packing turned `before` into `after` with, why it has its algorithm."""
    written: dict[Span | None, list[Call]] = defaultdict(list)
    for call in reversed(planned_calls(before)):
        written[call.span].append(call)
    calls = [n for n in walk(after.body) if isinstance(n, Call) and n.op in _PACKED]
    return {_key(x): _algorithm(written[x.span].pop(), x, options, target) for x in calls if written[x.span]}


def cpu_schedule(group: Group, kernel: Kernel, algorithms: Algorithms, target: CpuTarget) -> Schedule:
    template = TEMPLATES.get(tuple([call.op for call in group.anchors]))
    name = template.__name__ if template and template(group, target) else GENERIC
    choices = [Choice("Template", name, _TEMPLATES.get(name) or why_generic(group))]
    choices += [algorithms[_key(call)] for call in group.anchors if _key(call) in algorithms]
    return Schedule(name, [*choices, *_loops(kernel, group, name, target)])


def why_generic(group: Group) -> str:
    if group.anchors:
        names = " and ".join(call.op.short_name for call in group.anchors)
        return f"No template takes {names} with these shapes at this level, so it has generic loops."
    if any(call.op.fusion is Fusion.OPAQUE for call in group.members):
        return "The operator fuses with nothing, and runs as its definition is written."
    if any(call.op.fusion is Fusion.REDUCTION for call in group.members):
        return "It reduces, but has no matrix product or convolution for a template to take."
    return "Each element is computed apart from the others, in one sweep over the result."


def allocations(kernel: Kernel) -> list[Buffer]:
    return [x for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Allocate) for x in stmt.buffers]


def nests(kernel: Kernel, kind: LoopKind) -> list[list[ir.For]]:
    """Each run of directly nested loops of this kind, outermost first."""
    found: list[list[ir.For]] = []
    for stmt in ir.walk(kernel.body):
        if isinstance(stmt, ir.For) and stmt.kind is kind:
            if found and found[-1][-1].body is stmt:
                found[-1].append(stmt)
            else:
                found.append([stmt])
    return found


def _key(call: Call) -> Hashable:
    """Later passes rebuild a call, but leave these as they are."""
    return call.span, call.op, call.attrs, *(x.type for x in call.args)


def _algorithm(written: Call, call: Call, options: Options, target: CpuTarget) -> Choice:
    dot = call.attrs.get("dot", 1)
    chosen = Plan(int(call.args[1].shape[-1]) // dot, call.attrs.get("side", 0), paired=dot == packed.PAIRED)
    costs = plans.estimates(
        written, target, options.level < 3, narrowed(written, target, options.precision).dot
    )
    cheapest = min(costs, key=costs.__getitem__)
    if key_of(written) in options.plans:
        why = "The tuning records chose it by measurement. The cost model's estimates were not used."
    elif chosen != cheapest:
        why = (
            "The cheapest estimate was declined: the weights are too sparse or uneven to round well in pairs."
        )
    elif len(costs) > 1:
        why = "The cost model's cheapest, counting vector multiplications and the time to fetch weights."
    elif options.level < 3:
        why = "Below level 3, only the multiplications that are written may be done."
    else:
        why = "No faster algorithm applies to these operands on this CPU."
    estimates = [Estimate(_name(plan), cost, _name(plan) == _name(chosen)) for plan, cost in costs.items()]
    narrow = f", {dot} products to a lane" if dot > 1 and not chosen.paired else ""
    what = f"{_name(chosen)}{narrow}, on panels of {chosen.width} columns"
    choice = Choice("Algorithm", what, why, sorted(estimates, key=lambda x: x.cost))
    return choice if len(costs) > 1 else replace(choice, estimates=())


def _name(plan: Plan) -> str:
    if plan.winograd:
        return f"Winograd, {plan.winograd}\N{MULTIPLICATION SIGN}{plan.winograd} tiles"
    return "paired products" if plan.paired else "direct"


def _loops(kernel: Kernel, group: Group, template: str, target: CpuTarget) -> Iterator[Choice]:
    attrs = next((call.attrs for call in group.anchors if call.op in _PACKED), None)
    tiles = [x for x in allocations(kernel) if x.name == "totals" and len(x.shape) == 3]
    if tiles and attrs is not None:
        rows, vectors, lanes = max(tuple(map(int, x.shape)) for x in tiles)
        most = plans.most_rows(vectors, target, attrs.get("dot", 1))
        why = f"{rows * vectors} of {target.registers} vector registers hold totals. "
        if attrs["height"]:
            why += "The tuning records chose the height."
        elif rows < most:
            why += f"{most} rows would fit, but {rows} suit the number of rows and their addresses."
        else:
            why += "That is as many rows as fit beside the operands."
        yield Choice(
            "Register tile", f"{_count(rows, 'row')} by {_count(vectors, 'vector')} of {lanes} lanes", why
        )
    elif widths := {str(nest[-1].extent) for nest in nests(kernel, LoopKind.VECTORIZED)}:
        why = f"A vector register holds {target.vector_bytes} bytes; a wider loop keeps several busy."
        yield Choice("Vectors", f"{' and '.join(sorted(widths, key=lambda n: (len(n), n)))} lanes", why)
    else:
        yield Choice("Vectors", "none", "No loop of it has neighbouring elements to compute at once.")

    shared = nests(kernel, LoopKind.PARALLEL)
    if not shared:
        why = (
            f"Threads need independent parts, and {SMALLEST_THREADED:,} operations or more, to gain anything."
        )
        yield Choice("Threads", "one", why)
        return
    why = f"Shaped for {_count(target.cores, 'core')}. A thread takes a run of tasks, then steals others'."
    if attrs is not None and attrs["by_panel"] is not None:
        why += " The tuning records chose the outer loop."
    elif template in ("matmul", "conv"):
        why += " The outer loop splits the larger operand."
    yield Choice("Threads", ", then ".join(dict.fromkeys(map(_tasks, shared))), why)


def _tasks(nest: Sequence[ir.For]) -> str:
    """Its axes are listed if they have names, and not just letters."""
    loops = [loop for loop in nest if scalar.as_extent(loop.extent) != 1]
    is_named = bool(loops) and all(len(loop.var.name) > 2 for loop in loops)
    axes = f" over {' and '.join(f'{loop.var.name}s' for loop in loops)}" * is_named
    return _count(scalar.as_extent(scalar.volume([loop.extent for loop in loops])), "task") + axes


def _count(number: Extent, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
