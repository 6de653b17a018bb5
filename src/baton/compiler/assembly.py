"""Put segments together: their kernels in one object file, and their constants in one block."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from baton import scalar
from baton.backends.cpu.codegen.entry import write_entry
from baton.backends.groups import Group, Member, members_of, structure_of
from baton.backends.written import Fault, Grid, Written
from baton.base.dtype import Array, dtype_of
from baton.base.errors import blaming
from baton.base.node import post_order
from baton.base.span import located
from baton.compiler import cache
from baton.compiler.broadcast_extents import name_broadcast_extents
from baton.compiler.emitters import Emitter
from baton.compiler.interface import signature_of
from baton.compiler.memory import Slot, plan_memory
from baton.compiler.options import Options, SegmentPlan
from baton.compiler.prologue import prologue_of
from baton.compiler.results import storage_of
from baton.compiler.work import with_work
from baton.graph import Apply, Constant, Function, GetItem, Node
from baton.graph.types import tensors_in
from baton.loops import Kernel
from baton.runtime.abi import ALIGNMENT
from baton.runtime.memory import aligned_bytes
from baton.runtime.program import (
    CallLayout,
    Launch,
    Program,
    Routine,
    Segment,
    Signature,
    Step,
    StoredConstant,
)
from baton.scalar import Extent

_Value = tuple[Node, int]
"""A parameter, a constant, or one of a step's results. A step's scratch counts down from -1."""


@dataclass(frozen=True)
class _Written:
    """A kernel whose code has been written."""

    name: str
    code: Written
    scalars: Sequence[scalar.Expr]
    operations: int = 0


class Assembler:
    def __init__(self, emitter: Emitter, options: Options) -> None:
        self._emitter, self._options = emitter, options
        self._text = self._emitter.host
        self._kernels: dict[Hashable, _Written] = {}
        self._constants: dict[int, tuple[int, Array]] = {}
        self._segments: list[Segment] = []

    def add_segment(self, written: Function, fused: Function) -> int:
        """`fused` is `written` after the pipeline. Returns the segment's number."""
        steps = [n for n in post_order([fused.body], _data_operands) if isinstance(n, Apply)]
        reads = {step: list(map(_value_of, step.args)) for step in steps}
        sizes: dict[_Value, Extent] = {
            (step, i): t.bytes for step in steps if step.type for i, t in enumerate(tensors_in(step.type))
        }
        kernels = [self._kernel_for(_group_of(step), done, len(steps)) for done, step in enumerate(steps, 1)]
        for step, kernel in zip(steps, kernels, strict=True):
            sizes |= {(step, -i): size for i, size in enumerate(kernel.code.scratch, 1)}
        writes: dict[Node, list[_Value]] = {step: [] for step in steps}
        for value in sizes:
            writes[value[0]].append(value)
        results = list(map(_value_of, fused.body.operands))
        constants = list({x: None for step in steps for x, _ in reads[step] if isinstance(x, Constant)})
        signature = signature_of(fused)
        inputs, outputs = signature.inputs, signature.outputs
        layout = CallLayout.of(inputs, outputs, len(constants))
        external = [*((param, 0) for param in fused.params), *results, *((x, 0) for x in constants)]
        word_of: dict[Hashable, int] = {value: word for word, value in enumerate(external, layout.inputs)}

        temporaries: dict[Hashable, scalar.Extent] = {
            x: size for x, size in sizes.items() if x not in word_of
        }
        slots = plan_memory([(reads[step], writes[step]) for step in steps], temporaries)
        private: list[Slot | scalar.Expr] = [
            *slots.values(),
            *(symbol for k in kernels for symbol in k.scalars),
            *(grid.blocks for k in kernels for grid in k.code.grids),
        ]
        private_words = {thing: word for word, thing in enumerate(dict.fromkeys(private), layout.private)}
        word_of.update(
            [*private_words.items(), *((value, private_words[slot]) for value, slot in slots.items())]
        )

        prologue, entry = (
            _write(prologue_of(written, fused, layout, private_words), self._emitter.write_prologue),
            f"baton_segment_{len(self._segments)}",
        )
        calls = [
            (kernel.code.symbol, [word_of[x] for x in (*reads[step], *writes[step], *kernel.scalars)])
            for step, kernel in zip(steps, kernels, strict=True)
        ]
        launches = [
            tuple([_launch(grid, words, word_of[grid.blocks]) for grid in kernel.code.grids])
            for kernel, (_, words) in zip(kernels, calls, strict=True)
        ]
        write_entry(self._text, entry, prologue.code.symbol, calls if self._emitter.runs_on_host else [])
        self._segments.append(
            Segment(
                entry=entry,
                inputs=inputs,
                outputs=outputs,
                constants=tuple([self.add_constant(x.value) for x in constants]),
                words=layout.private + len(private_words),
                checks=tuple([fault.at(fault.origin) for fault in prologue.code.faults]),
                steps=with_work(list(map(_step, kernels, steps, launches)), steps, fused.params),
            )
        )
        symbols = [kernel.code.symbol for kernel in kernels]
        self._options.observer.after_segment(
            SegmentPlan(fused, steps, symbols, reads, writes, results, sizes, slots, self._options)
        )
        return len(self._segments) - 1

    def add_constant(self, value: Array) -> int:
        return self._constants.setdefault(id(value), (len(self._constants), value))[0]

    def finish(self, entries: Sequence[Signature], routines: Sequence[Routine]) -> Program:
        arrays = [array for _, array in self._constants.values()]
        self._constants.clear()
        stored, weights = _in_one_block(arrays)
        self._options.observer.before_machine_code(str(self._text))
        return Program(
            tuple(entries),
            tuple(routines),
            tuple(self._segments),
            tuple(stored),
            cache.machine_code(self._text),
            weights,
            self._emitter.device_code(),
        )

    def _kernel_for(self, function: Function, done: int, total: int) -> _Written:
        key = structure_of(function)
        if key not in self._kernels:
            names = ", ".join(call.op.name for call in members_of(function))
            with blaming(f"scheduling {names}", function), located(Member(-1)):
                kernel = self._emitter.kernel_of(group := Group(function))
            self._kernels[key] = replace(_write(kernel, self._emitter.write), operations=group.operations)
            self._options.observer.after_kernel(kernel, done, total)
        return self._kernels[key]


def _write(kernel: Kernel, write: Callable[[Kernel], Written]) -> _Written:
    with blaming(f"generating code for {kernel.name}", kernel):
        kernel, values = name_broadcast_extents(kernel)
        code = write(kernel)
    scratch = [scalar.substitute_extent(size, values) for size in code.scratch]
    grids = [replace(grid, blocks=scalar.substitute(grid.blocks, values)) for grid in code.grids]
    return _Written(
        kernel.name, replace(code, scratch=scratch, grids=grids), [values.get(x, x) for x in kernel.scalars]
    )


def _launch(grid: Grid, words: Sequence[int], blocks: int) -> Launch:
    return Launch(
        grid.function, grid.threads, grid.shared_bytes, blocks, tuple([words[i] for i in grid.operands])
    )


def _in_one_block(arrays: list[Array]) -> tuple[list[StoredConstant], Array]:
    """It empties the list as it goes, so that the weights are never in memory twice over."""
    offsets = np.cumsum([0, *(-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays)]).tolist()
    stored = [
        StoredConstant(at, dtype_of(x.dtype).name, x.shape) for at, x in zip(offsets, arrays, strict=False)
    ]
    weights = aligned_bytes(offsets[-1])
    for place, end in zip(reversed(stored), reversed(offsets), strict=False):
        weights[max(end - ALIGNMENT, place.offset) : end] = 0
        place.view(weights)[...] = arrays.pop()
    return stored, weights


def _data_operands(n: Node) -> Sequence[Node]:
    return n.args if isinstance(n, Apply) else n.operands


def _group_of(step: Apply) -> Function:
    assert isinstance(step.function, Function)
    return step.function


def _value_of(n: Node) -> _Value:
    n = storage_of(n)
    return (n.tuple, n.index) if isinstance(n, GetItem) else (n, 0)


def _step(kernel: _Written, step: Apply, launches: tuple[Launch, ...]) -> Step:
    faults = kernel.code.faults
    members = members_of(_group_of(step)) if faults else []
    spans = [members[f.origin.position if isinstance(f.origin, Member) else -1].span for f in faults]
    return Step(
        kernel.name, tuple(map(Fault.at, faults, spans)), str(step.type), kernel.operations, launches=launches
    )
