"""What the page shows, as plain data. The page's scripts only draw it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from baton import ops
from baton.backends.groups import Group, members_of
from baton.compiler.work import bytes_moved
from baton.debug.explain.excerpts import Highlighter
from baton.debug.explain.listing import Line, Source, diff, names_of, source_of
from baton.debug.explain.recorder import PassRun, Recorded, Recorder
from baton.debug.explain.repeats import find_repeats
from baton.debug.explain.schedules import TargetView
from baton.debug.explain.sizes import Extents, arena_of, symbols_of_inputs
from baton.debug.explain.timing import Timing
from baton.debug.explain.wiring import Origin, Result, Wiring
from baton.graph import Function, Fusion, Node
from baton.loops.printer import text_of
from baton.runtime.model import NativeModel
from baton.scalar import Extent

_CONVERSIONS = (ops.to_blocks, ops.from_blocks, ops.reshape)
"""The operators that only change how a tensor lies in memory."""


@dataclass
class Report:
    overview: dict[str, Any] = field(default_factory=dict)
    """Read when the page opens."""
    details: dict[str, Any] = field(default_factory=dict)
    """Each is read when it is first looked at."""


def report_of(
    model: NativeModel, recorder: Recorder, view: TargetView, inputs: Mapping[str, Any], timing: Timing
) -> Report:
    known, entry = symbols_of_inputs(model.inputs, inputs), model.program.entries[0]
    writer = _Writer(recorder, view, known, timing, wiring := Wiring(model.program))
    inputs_of_model = [writer.port(spec.name, "input") for spec in entry.inputs]
    outputs_of_model = [
        {"source": writer.port(spec.name, "output"), "origins": list(map(writer.origin, origins))}
        for spec, origins in zip(entry.outputs, wiring.of_outputs(), strict=True)
    ]
    passes = [writer.pass_run(run, None) for run in recorder.users_passes]
    passes += [
        writer.pass_run(run, n) for n, segment in enumerate(recorder.segments) for run in segment.passes
    ]
    segments = [writer.segment(n, segment) for n, segment in enumerate(recorder.segments)]
    overview = {
        "language": writer.view.title,
        "extents": known,
        "inputs": inputs_of_model,
        "outputs": outputs_of_model,
        "weights": model.program.weights.nbytes,
        "latency": timing.latency,
        "untimed": timing.why_not,
        "roofs": timing.roofs and asdict(timing.roofs),
        "kernels": list(writer.kernels.values()),
        "segments": segments,
        "passes": passes,
        "sources": [
            {
                "name": source.name,
                "what": source.what,
                "isNode": source.is_node,
                "leftIn": writer.left_in.get(source),
            }
            for source in writer.sources
        ],
    }
    return Report(overview, writer.details)


class _Writer:
    def __init__(
        self, recorder: Recorder, view: TargetView, known: Mapping[str, int], timing: Timing, wiring: Wiring
    ) -> None:
        self._recorder, self.view, self._timing = recorder, view, timing
        self._known, self._wiring = known, wiring
        self._counts: dict[Hashable, tuple[Extent, Extent]] = {}
        self._graphs, self._loops, self._code = map(Highlighter, ("rust", "python", view.lexer))
        self._passes = 0
        self.details: dict[str, Any] = {}
        self.kernels: dict[str, dict[str, Any]] = {}
        self.sources: dict[Source, int] = {}
        self.left_in: dict[Source, int] = {}
        """The number of the last pass to remove all of a node's operators."""

    def _source(self, source: Source | None) -> int | None:
        return source and self.sources.setdefault(source, len(self.sources))

    def port(self, name: str, side: str) -> int | None:
        """List an input or an output of the model among the sources, so that a search finds it."""
        return self._source(Source(name, side, is_node=True))

    def origin(self, origin: Origin) -> dict[str, int | None]:
        return origin._asdict() if isinstance(origin, Result) else {"input": self.port(origin, "input")}

    def pass_run(self, run: PassRun, segment: int | None) -> dict[str, Any]:
        number, self._passes = self._passes, self._passes + 1
        for line in run.before:
            self._source(line.source)
        gone = {line.source for line in run.before} - {line.source for line in run.after}
        self.left_in |= {source: number for source in gone if source}
        rows = diff(run.before, run.after)
        self.details[f"pass-{number}"] = [
            (sign, line.text if sign == "@" else self._graphs.line(line.text), self._source(line.source))
            for sign, line in rows
        ]
        signs, before, after = (
            Counter(sign for sign, _ in rows),
            _operators(run.before),
            _operators(run.after),
        )
        return {
            "name": run.name,
            "segment": segment,
            "seconds": run.seconds,
            "added": signs["+"],
            "removed": signs["-"],
            "operators": [before.total(), after.total()],
            "changes": {
                name: after[name] - before[name] for name in before | after if after[name] != before[name]
            },
        }

    def segment(self, number: int, segment: Recorded) -> dict[str, Any]:
        plan = segment.plan
        # Inputs are numbered from -1 downwards, beside the steps.
        place: dict[Node, int] = {x: -n for n, x in enumerate(plan.fused.params, 1)}
        place |= {step: n for n, step in enumerate(plan.steps)}
        reads = [list({place[x]: None for x, _ in plan.reads[step] if x in place}) for step in plan.steps]
        first = self._timing.steps.get((number, 0))
        extents = Extents(plan.fused.params, first.shapes if first else {}, self._known)
        steps = []
        for position, (step, symbol) in enumerate(zip(plan.steps, plan.symbols, strict=True)):
            assert isinstance(step.function, Function)
            if symbol not in self.kernels:
                self.kernels[symbol] = self._kernel(symbol, step.function)
            timed = self._timing.steps.get((number, position))
            operations, moved = map(extents.mean, self._counts_of(symbol, step.function))
            steps.append(
                {
                    "kernel": self.kernels[symbol]["id"],
                    "reads": reads[position],
                    "sources": [self._source(source_of(call.span)) for call in members_of(step.function)],
                    "seconds": timed and timed.seconds,
                    "calls": timed.calls if timed else 0,
                    "operations": operations,
                    "bytes": moved,
                }
            )
        params = plan.fused.params
        return {
            "steps": steps,
            "extents": extents.named(),
            "inputs": [
                {"name": name, "type": str(x.type), "origins": list(map(self.origin, origins))}
                for x, name, origins in zip(
                    params, names_of(params), self._wiring.of_operands(number), strict=True
                )
            ],
            "outputs": [
                {"type": str(result.type), "step": place[x]}
                for result, (x, _) in zip(plan.fused.body.operands, plan.results, strict=True)
            ],
            "repeats": find_repeats(plan.symbols, [[x for x in xs if x >= 0] for xs in reads]),
            "arena": arena_of(plan, extents),
        }

    def _counts_of(self, symbol: str, function: Function) -> tuple[Extent, Extent]:
        """Return a step's operations and bytes. Steps that share a kernel may differ in their symbols."""
        if (key := (symbol, function.type)) not in self._counts:
            self._counts[key] = self.view.arithmetic(Group(function)), bytes_moved(function)
        return self._counts[key]

    def _kernel(self, symbol: str, function: Function) -> dict[str, Any]:
        number, kernel, group = len(self.kernels), self._recorder.kernels[symbol], Group(function)
        schedule = self.view.schedule(symbol, group, kernel)
        self.details[f"loops-{number}"] = self._loops.lines(text_of(kernel).splitlines())
        self.details[f"code-{number}"] = self._code.lines(self.view.code[symbol])
        position = {call: n for n, call in enumerate(group.members)}
        return {
            "id": number,
            "operands": [str(x.type) for x in function.params],
            "result": str(function.body.type),
            "members": [
                {
                    "operator": call.op.name.rpartition(".")[2],
                    "type": str(call.type),
                    "reads": list({position[x]: None for x in call.args if x in position}),
                    "isAnchor": call in group.anchors,
                    "isMove": call.op.fusion is Fusion.MOVEMENT and len(call.args) == 1,
                    "isConversion": call.op in _CONVERSIONS,
                }
                for call in group.members
            ],
            **asdict(schedule),
        }


def _operators(lines: Sequence[Line]) -> Counter[str]:
    return Counter(line.operator for line in lines if line.operator)
