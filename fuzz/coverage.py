"""All that the fuzzer should reach."""

import sys

import baton.backends.cpu.backend
import baton.compiler.pipeline  # noqa: F401  (for the rules that the two use)
from baton.backends.cpu.kernels import TEMPLATES
from baton.base.rewrite import Rule
from fuzz.operators import SAMPLED

_PIPELINE = ("baton.passes.", "baton.scalar.", "baton.loops.", "baton.backends.")


def reachable():
    modules = [module for name, module in sys.modules.items() if name.startswith(_PIPELINE)]
    return {
        "operator": {op.name for op in SAMPLED},
        "rule": {x.name for module in modules for x in vars(module).values() if isinstance(x, Rule)},
        "template": {"generic", "transposing", *(template.__name__ for template in TEMPLATES.values())},
    }


def summary(reached):
    lines = []
    for kind, names in reachable().items():
        missed = sorted(name for name in names if f"{kind} {name}" not in reached)
        listed = f"; not {', '.join(missed[:12])}{', ...' * (len(missed) > 12)}" if missed else ""
        lines.append(f"reached {len(names) - len(missed)} of {len(names)} {kind}s{listed}")
    return lines
