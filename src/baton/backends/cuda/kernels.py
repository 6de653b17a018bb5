"""Choose the template for a fused group."""

from __future__ import annotations

from collections.abc import Callable

from baton import ops
from baton.backends.cuda import packing
from baton.backends.cuda.codegen.failures import heeding_faults
from baton.backends.cuda.target import CudaTarget
from baton.backends.cuda.templates.attention import attention
from baton.backends.cuda.templates.contractions import contraction
from baton.backends.cuda.templates.flash_attention import flash_attention
from baton.backends.cuda.templates.generic import generic
from baton.backends.cuda.templates.packed_dense import packed_dense
from baton.backends.cuda.templates.scans import prefix_sums
from baton.backends.cuda.templates.sorting import merge_sort
from baton.backends.cuda.transposing import transposed_products
from baton.backends.groups import Group
from baton.graph import Operator
from baton.loops import Kernel, Stmt

Template = Callable[[Group, CudaTarget, str | None], Stmt | None]
"""A template is also given the precision. It returns None to leave a group to the generic threads."""

_PRODUCTS = (
    packing.row_products,
    transposed_products,
    packing.channels_last_conv,
    ops.matmul,
    ops.integer_matmul,
    ops.conv,
)

TEMPLATES: dict[tuple[Operator, ...], Template] = {
    **{(op,): contraction for op in _PRODUCTS},
    (ops.packed_dense,): packed_dense,
    (ops.attention,): flash_attention,
    (ops.matmul, ops.matmul): attention,
}
"""The template for a group's contractions."""

_IRREGULAR: dict[Operator, Template] = {ops.argsort: merge_sort, ops.cumulative_sum: prefix_sums}
"""For operators that fuse with nothing, and whose definitions would leave a whole row to one thread."""


def kernel_of(group: Group, target: CudaTarget, precision: str | None) -> Kernel:
    template = TEMPLATES.get(group.contractions) or _IRREGULAR.get(group.members[0].op)
    kernel = group.kernel(template, lambda: generic(group, target), target, precision)
    # A call that fails must leave its state as it was.
    return heeding_faults(kernel) if group.overwritten else kernel
