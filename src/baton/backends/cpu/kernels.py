"""Choose the template for a fused group."""

from __future__ import annotations

from collections.abc import Callable

from baton.backends.cpu import packed
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates import contractions
from baton.backends.cpu.templates.generic import generic
from baton.backends.groups import Group, Member
from baton.base.span import located
from baton.graph import Function, Operator
from baton.loops import Kernel, Stmt

Template = Callable[[Group, CpuTarget], Stmt | None]
"""It may decline, and then the generic loops take over."""

TEMPLATES: dict[Operator, Template] = {
    packed.packed_matmul: contractions.matmul,
    packed.blocked_conv: contractions.conv,
}


def kernel_of(function: Function, target: CpuTarget) -> Kernel:
    """Its parameters are the group's, its results, and the symbols in its attributes."""
    with located(Member(-1)):
        group = Group(function)
        template = TEMPLATES.get(group.anchor.op) if group.anchor else None
        body = (template and template(group, target)) or generic(group, target)
    return Kernel(group.name, (*group.inputs, *group.outputs, *group.symbols), body, group.assumes)
