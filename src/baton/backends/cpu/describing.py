"""Put a CPU kernel's plan, loops and assembly into the form that `baton explain` shows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from baton import scalar
from baton.backends.artifacts import Artifact
from baton.backends.choices import Choice, Estimate, counted, nests
from baton.backends.cpu.plans import Plan
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates.generic import SMALLEST_THREADED
from baton.backends.plans import Decision
from baton.graph import Call
from baton.loops import Kernel, LoopKind, ir

_FUNCTION = re.compile(r'^"?([A-Za-z_][\w.]*)"?:[^\n]*\n(.*?)^\.Lfunc_end\d+:', re.MULTILINE | re.DOTALL)
_DIRECTIVE = re.compile(r"\s+\.")


def describe_plan(decision: Decision, call: Call) -> Choice:
    plan, dot = decision.plan, call.attrs.get("dot", 1)
    narrow = f", {dot} products to a lane" if dot > 1 and not plan.paired else ""
    ranked = sorted(decision.costs.items(), key=lambda pair: pair[1])
    estimates = [Estimate(_name(other), cost, _name(other) == _name(plan)) for other, cost in ranked]
    chosen = f"{_name(plan)}{narrow}, on panels of {plan.width} columns"
    return Choice("Algorithm", chosen, decision.reason, estimates if len(estimates) > 1 else ())


def _name(plan: Plan) -> str:
    if plan.winograd:
        return f"Winograd, {plan.winograd}\N{MULTIPLICATION SIGN}{plan.winograd} tiles"
    return "paired products" if plan.paired else "direct, transposed" if plan.transposed else "direct"


def describe_loops(kernel: Kernel, artifact: Artifact, target: CpuTarget) -> Iterator[Choice]:
    if not any(choice.topic == "Register tile" for choice in artifact.choices):
        yield _vectors(kernel, target)
    if shared := nests(kernel, LoopKind.PARALLEL):
        why = (
            f"Shaped for {counted(target.cores, 'core')}. A thread takes a run of tasks, then steals others'."
        )
        yield Choice("Threads", ", then ".join(dict.fromkeys(map(_tasks, shared))), why)
    else:
        why = f"Threads need independent parts, and {SMALLEST_THREADED:,} operations or more, to gain."
        yield Choice("Threads", "one", why)


def _vectors(kernel: Kernel, target: CpuTarget) -> Choice:
    if widths := {str(nest[-1].extent) for nest in nests(kernel, LoopKind.VECTORIZED)}:
        why = f"A register holds {target.vector_bytes} bytes. A long enough axis fills one or a few."
        return Choice("Vectors", f"{' and '.join(sorted(widths, key=lambda n: (len(n), n)))} lanes", why)
    return Choice("Vectors", "none", "No loop of it has neighbouring elements to compute at once.")


def _tasks(nest: Sequence[ir.For]) -> str:
    """Describe a nest of parallel loops. Its axes are listed if they have names, and not just letters."""
    loops = [loop for loop in nest if scalar.as_extent(loop.extent) != 1]
    is_named = bool(loops) and all(len(loop.var.name) > 2 for loop in loops)
    axes = f" over {' and '.join(f'{loop.var.name}s' for loop in loops)}" * is_named
    return counted(scalar.as_extent(scalar.volume([loop.extent for loop in loops])), "task") + axes


def assembly_listing(assembly: str, symbol: str) -> list[str]:
    """List a kernel's functions, without directives. Those that threads run take the time, so come first."""
    functions = [(name, body) for name, body in _FUNCTION.findall(assembly) if name.startswith(symbol)]
    lines = []
    for name, body in sorted(functions, key=lambda f: (not f[0].endswith(".body"), ".task" not in f[0])):
        kept = [x.replace("\t", "  ", 1).expandtabs(16) for x in body.splitlines() if not _DIRECTIVE.match(x)]
        lines += [f"{name}:", *kept, ""]
    return lines
