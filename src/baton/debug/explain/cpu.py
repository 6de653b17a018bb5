"""A CPU kernel's assembly, and its schedule as its loops show it, with the reason for each choice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from baton import scalar
from baton.backends.cpu import packed, plans
from baton.backends.cpu.codegen.module import ModuleText
from baton.backends.cpu.kernels import TEMPLATES
from baton.backends.cpu.narrowing import narrowed
from baton.backends.cpu.packing import planned_calls
from baton.backends.cpu.plans import Plan
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.generic import SMALLEST_THREADED
from baton.backends.cpu.winograd import winograd_conv
from baton.backends.groups import Group
from baton.backends.plans import key_of
from baton.base.span import Span
from baton.compiler.options import Options
from baton.debug.explain.excerpts import assembly_by_kernel
from baton.debug.explain.recorder import Recorder
from baton.debug.explain.schedules import GENERIC, Choice, Estimate, Schedule, counted, nests, why_generic
from baton.graph import Call, Function, walk
from baton.loops import Kernel, LoopKind, ir
from baton.scalar import Extent

_TEMPLATES = {
    "matmul": "A matrix product runs on a register tile, against weights packed into panels.",
    "conv": "A direct convolution runs on a register tile: its rows are pixels, and its columns filters.",
    "winograd": "Tiles of the image are transformed, multiplied point by point, and transformed back.",
    "depthwise": "Each channel has one filter, so a window slides over a padded band in the cache.",
    "attention": "Rows of scores go through their softmax and on to the values, a few at a time.",
}
_PACKED = (packed.packed_matmul, packed.blocked_conv, winograd_conv)


class CpuView:
    title, lexer = "Assembly", "gas"

    def __init__(self, recorder: Recorder, target: CpuTarget) -> None:
        self._target = target
        self._algorithms: dict[Hashable, Choice] = {}
        for segment in recorder.segments:
            if segment.packing:
                self._algorithms |= _algorithms(*segment.packing, segment.plan.options, target)
        assembly = _Finished(target, recorder.llvm_ir).assembly()
        self.code: Mapping[str, Sequence[str]] = assembly_by_kernel(assembly, recorder.kernels)

    def arithmetic(self, group: Group) -> Extent:
        """Winograd's definition spells its transforms as dense sums, which the template never does."""
        if group.contractions != (winograd_conv,):
            return group.arithmetic
        (call,) = group.anchors
        (batch, _, *image, _), (_, points, channels, _) = call.shape, call.args[1].shape
        tiles = [scalar.ceildiv(n, call.attrs["side"]) for n in image]
        return scalar.volume([2, batch, *tiles, points, channels, call.attrs["filters"]])

    def schedule(self, symbol: str, group: Group, kernel: Kernel) -> Schedule:
        template = TEMPLATES.get(group.contractions)
        name = template.__name__ if template and template(group, self._target) else GENERIC
        choices = [Choice("Template", name, _TEMPLATES.get(name) or why_generic(group))]
        choices += [self._algorithms[_key(call)] for call in group.anchors if _key(call) in self._algorithms]
        return Schedule(name, [*choices, *_loops(kernel, group, name, self._target)])


class _Finished(ModuleText):
    """The very text that the model's machine code came from."""

    def __init__(self, target: CpuTarget, llvm_ir: str) -> None:
        super().__init__(target)
        self._llvm_ir = llvm_ir

    def __str__(self) -> str:
        return self._llvm_ir


def _algorithms(
    before: Function, after: Function, options: Options, target: CpuTarget
) -> dict[Hashable, Choice]:
    """For each contraction that packing turned `before` into `after` with, why it has its algorithm."""
    written: dict[Span | None, list[Call]] = defaultdict(list)
    for call in reversed(planned_calls(before)):
        written[call.span].append(call)
    calls = [n for n in walk(after.body) if isinstance(n, Call) and n.op in _PACKED]
    return {_key(x): _algorithm(written[x.span].pop(), x, options, target) for x in calls if written[x.span]}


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
        why = "The cheapest estimate was declined: the weights are too sparse or uneven to round well in it."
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
    tiles = [x for x in ir.allocated(kernel.body) if x.name == "totals" and len(x.shape) == 3]
    if tiles and attrs is not None:
        rows, vectors, lanes = max(tuple(map(int, x.shape)) for x in tiles)
        most = plans.most_rows(vectors, target, attrs.get("dot", 1))
        why = f"{rows * vectors} of {target.registers} vector registers hold totals. "
        if attrs["height"]:
            why += "The tuning records chose the height."
        elif rows < most:
            why += f"{most} rows would fit; this height follows from how many there are, and how they lie."
        else:
            why += "That is as many rows as fit beside the operands."
        yield Choice(
            "Register tile", f"{counted(rows, 'row')} by {counted(vectors, 'vector')} of {lanes} lanes", why
        )
    elif widths := {str(nest[-1].extent) for nest in nests(kernel, LoopKind.VECTORIZED)}:
        why = f"A register holds {target.vector_bytes} bytes. A long enough axis fills one or a few."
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
    why = f"Shaped for {counted(target.cores, 'core')}. A thread takes a run of tasks, then steals others'."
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
    return counted(scalar.as_extent(scalar.volume([loop.extent for loop in loops])), "task") + axes
