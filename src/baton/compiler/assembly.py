"""Put segments together into a program: their kernels, memory, entry points and constants."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from baton import scalar
from baton.backends.artifacts import Artifact, Fault, Grid
from baton.backends.fused import group_of, result_in, steps_of
from baton.backends.groups import IN_PLACE, Member, members_of
from baton.backends.typical import expecting
from baton.compiler.interface import signature_of
from baton.compiler.kernel_builder import KernelBuilder, Request
from baton.compiler.linking import Linker
from baton.compiler.memory import Slot, plan_memory
from baton.compiler.options import Options, SegmentPlan
from baton.compiler.planning import Decisions
from baton.compiler.prologue import prologue_of
from baton.compiler.weights import in_one_block
from baton.compiler.work import with_work
from baton.graph import Apply, Constant, Function, Node
from baton.graph.types import tensors_in
from baton.runtime.program import (
    CallLayout,
    Launch,
    Program,
    Routine,
    Segment,
    Signature,
    Step,
)
from baton.scalar import Extent

_Value = tuple[Node, int]
"""A parameter, a constant, or one of a step's results. A step's scratch counts down from -1."""


@dataclass(frozen=True)
class Optimized:
    """A segment before and after the passes, and what they decided."""

    source: Function
    fused: Function
    typical: Mapping[scalar.Var, int]
    decisions: Decisions


class Assembler:
    """Builds a program from optimised segments.

    It first collects them all, so that all the program's kernels can be built together.
    """

    def __init__(self, options: Options) -> None:
        self._options, self._backend = options, options.backend
        self._builder = KernelBuilder(options.observer, options.verify)
        self._linker = Linker(self._backend, self._builder, options.verify)
        self._constants: dict[Hashable, tuple[int, Constant]] = {}
        self._waiting: list[tuple[Optimized, dict[Apply, Request]]] = []

    def add_segment(self, segment: Optimized) -> int:
        """Ask for the segment's kernels, and return its number."""
        steps = steps_of(segment.fused)
        requests = {
            step: self._builder.add_group(self._backend, group_of(step), segment.typical, (done, len(steps)))
            for done, step in enumerate(steps, 1)
        }
        self._waiting.append((segment, requests))
        return len(self._waiting) - 1

    def add_constant(self, x: Constant) -> int:
        """Return a constant's number in the program, adding it if it is new."""
        return self._constants.setdefault(x.identity, (len(self._constants), x))[0]

    def finish(self, entries: Sequence[Signature], routines: Sequence[Routine]) -> Program:
        """Build the kernels, link them, pack the weights, and return the program."""
        self._builder.run()
        segments = tuple([self._assemble(number, *each) for number, each in enumerate(self._waiting)])
        if self._options.observer.reads_llvm_ir:
            self._options.observer.before_machine_code(self._linker.llvm_ir())
        code, device = self._linker.link()
        # Nothing else may hold the packed weights while they move into one block.
        self._waiting.clear()
        constants = [x for _, x in self._constants.values()]
        self._constants.clear()
        stored, weights = in_one_block(constants)
        return Program(tuple(entries), tuple(routines), segments, tuple(stored), code, weights, device)

    def _assemble(self, number: int, segment: Optimized, requests: Mapping[Apply, Request]) -> Segment:
        plan = self._plan_of(segment, {step: request.artifact for step, request in requests.items()})
        self._options.observer.after_segment(plan)
        constants = list(
            {x: None for read in plan.reads.values() for x, _ in read if isinstance(x, Constant)}
        )
        signature = signature_of(plan.fused)
        layout = CallLayout.of(signature.inputs, signature.outputs, len(constants))
        word_of, private = _words_of(plan, layout, constants)
        calls, steps = [], []
        for step, kernel in zip(plan.steps, plan.artifacts, strict=True):
            words = [word_of[x] for x in (*plan.reads[step], *plan.writes[step], *kernel.scalars)]
            calls.append((kernel.symbol, words))
            steps.append(
                _step(kernel, step, tuple([_launch(x, words, word_of[x.blocks]) for x in kernel.grids]))
            )
        on_host, entry = self._backend.runs_on_host, f"baton_segment_{number}"
        self._linker.add_kernels(plan.artifacts, on_host)
        prologue = prologue_of(segment.source, plan.fused, layout, private)
        faults = self._linker.add_entry(entry, prologue, calls if on_host else [], {})
        inputs: dict[Node, int] = {x: position for position, x in enumerate(plan.fused.params)}
        numbered = list(enumerate(plan.steps))
        last_readers = {x: i for i, step in numbered for x in plan.reads[step]}
        first_writers = {x: i for i, step in reversed(numbered) for x in plan.writes[step]}
        return Segment(
            entry=entry,
            inputs=signature.inputs,
            outputs=signature.outputs,
            constants=tuple([self.add_constant(x) for x in constants]),
            words=layout.private + len(private),
            checks=tuple([fault.at(fault.origin) for fault in faults]),
            steps=with_work(steps, plan.artifacts, plan.fused.params),
            aliases=tuple([(i, inputs[x]) for i, (x, _) in enumerate(plan.results) if x in inputs]),
            last_readers=tuple([last_readers.get((x, 0), -1) for x in inputs]),
            first_writers=tuple([first_writers.get(x, -1) for x in plan.results]),
        )

    def _plan_of(self, segment: Optimized, kernels: Mapping[Apply, Artifact]) -> SegmentPlan:
        """Work out what each step reads and writes, and give each temporary a slot of the arena."""
        fused, steps = segment.fused, list(kernels)
        reads = {step: list(map(_value_of, step.args)) for step in steps}
        sizes: dict[_Value, Extent] = {
            (step, i): t.bytes for step in steps if step.type for i, t in enumerate(tensors_in(step.type))
        }
        for step, kernel in kernels.items():
            sizes |= {(step, -i): size for i, size in enumerate(kernel.scratch, 1)}
        writes: dict[Node, list[_Value]] = {step: [] for step in steps}
        for value in list(sizes):
            writer, position = value
            if _is_in_place(value):
                del sizes[value]
                value = _value_of(writer.operands[1 + position])
            writes[writer].append(value)
        results = list(map(_value_of, fused.body.operands))
        returned = set(results)
        temporaries: dict[Hashable, Extent] = {x: size for x, size in sizes.items() if x not in returned}
        with expecting(segment.typical):
            slots = plan_memory([(reads[step], writes[step]) for step in steps], temporaries)
        artifacts, decisions = list(kernels.values()), segment.decisions
        return SegmentPlan(
            fused, steps, artifacts, decisions, reads, writes, results, sizes, slots, self._options
        )


def _words_of(
    plan: SegmentPlan, layout: CallLayout, constants: Sequence[Constant]
) -> tuple[dict[Hashable, int], dict[Slot | scalar.Expr, int]]:
    """Return the word of the call block for each value and scalar, and the words that the prologue fills."""
    external = [*((param, 0) for param in plan.fused.params), *plan.results, *((x, 0) for x in constants)]
    word_of: dict[Hashable, int] = {value: word for word, value in enumerate(external, layout.inputs)}
    computed: list[Slot | scalar.Expr] = [
        *plan.slots.values(),
        *(symbol for kernel in plan.artifacts for symbol in kernel.scalars),
        *(grid.blocks for kernel in plan.artifacts for grid in kernel.grids),
    ]
    private = {thing: word for word, thing in enumerate(dict.fromkeys(computed), layout.private)}
    word_of.update([*private.items(), *((value, private[slot]) for value, slot in plan.slots.items())])
    return word_of, private


def _launch(grid: Grid, words: Sequence[int], blocks: int) -> Launch:
    return grid.launch(blocks, [words[i] for i in grid.operands])


def _value_of(n: Node) -> _Value:
    while _is_in_place(value := result_in(n)):
        step, position = value
        n = step.operands[1 + position]
    return value


def _is_in_place(value: _Value) -> bool:
    step, position = value
    return isinstance(step, Apply) and 0 <= position < group_of(step).attrs.get(IN_PLACE, 0)


def _step(kernel: Artifact, step: Apply, launches: tuple[Launch, ...]) -> Step:
    faults = kernel.faults
    members = members_of(group_of(step)) if faults else []
    spans = [members[f.origin.position if isinstance(f.origin, Member) else -1].span for f in faults]
    return Step(kernel.name, tuple(map(Fault.at, faults, spans)), str(step.type), launches=launches)
