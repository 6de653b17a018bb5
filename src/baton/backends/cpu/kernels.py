"""Choose the template for a fused group."""

from __future__ import annotations

from collections.abc import Callable

from baton import ops
from baton.backends.cpu import operators
from baton.backends.cpu.target import CpuTarget
from baton.backends.cpu.templates import contractions
from baton.backends.cpu.templates.attention import attention
from baton.backends.cpu.templates.depthwise import depthwise
from baton.backends.cpu.templates.filter_sums import filter_sums
from baton.backends.cpu.templates.flash_attention import flash_attention
from baton.backends.cpu.templates.generic import generic
from baton.backends.cpu.templates.packed_dense import packed_dense
from baton.backends.cpu.templates.recurrent import LAYERS, recurrent
from baton.backends.cpu.templates.winograd import winograd
from baton.backends.cpu.winograd import winograd_conv
from baton.backends.groups import Group
from baton.graph import Operator
from baton.loops import Kernel, Stmt

Template = Callable[..., Stmt | None]
"""From a group and a target, a template writes loops, or returns None to leave it to the generic ones."""

TEMPLATES: dict[tuple[Operator, ...], Template] = {
    (operators.packed_matmul,): contractions.matmul,
    (operators.blocked_conv,): contractions.conv,
    (operators.filter_sums,): filter_sums,
    (winograd_conv,): winograd,
    (operators.depthwise_conv,): depthwise,
    (operators.blocked_conv, operators.depthwise_conv): depthwise,
    (ops.packed_dense,): packed_dense,
    (ops.attention,): flash_attention,
    (ops.matmul, ops.matmul): attention,
    **{(layer,): recurrent for layer in LAYERS},
}
"""The template for a group's contractions or, if it has none, for its last operator."""


def kernel_of(group: Group, target: CpuTarget, precision: str | None) -> Kernel:
    template = TEMPLATES.get(group.contractions or (group.members[-1].op,))
    # Attention packs its own operands. Those of the others already have the types that the precision allows.
    settings = (target, precision) if template is attention else (target,)
    return group.kernel(template, lambda: generic(group, target), *settings)
