"""Put a GPU kernel's launches into the form that `baton explain` shows."""

from __future__ import annotations

from baton.backends.artifacts import Artifact
from baton.backends.choices import GENERIC, Choice, nests
from baton.loops import Kernel, LoopKind


def describe_launches(kernel: Kernel, artifact: Artifact) -> Choice:
    launches, template = artifact.grids, artifact.choices[0].chosen
    blocks = [
        f"blocks of {x.threads} threads" + f" with {x.shared_bytes:,} shared bytes" * bool(x.shared_bytes)
        for x in launches
    ]
    if template != GENERIC:
        why = "A block's size follows from its tile."
    elif nests(kernel, LoopKind.THREADS):
        why = "A group of threads folds each long reduction together, so that their reads coalesce."
    elif nests(kernel, LoopKind.PARALLEL):
        why = "Each thread has an element, or a few neighbours."
    else:
        why = "It has no loop that threads could share."
    more = " A stage that needs all of the one before it is a launch of its own." * (len(launches) > 1)
    return Choice("Launches", ", then ".join(blocks) or "none", why + more)
