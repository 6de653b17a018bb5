"""Which operators PyTorch is asked to break up before Baton sees them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from baton.frontends.torch import (
    converters,  # noqa: F401  (importing them fills the registry)
    private,
)
from baton.frontends.torch.backward_decompositions import BACKWARD
from baton.frontends.torch.corrections import CORRECTED
from baton.frontends.torch.fast_paths import FAST_PATHS
from baton.frontends.torch.foreach import foreach_decompositions
from baton.frontends.torch.operation import COMPLEX_CONVERTERS, converter_of
from baton.frontends.torch.private import get_decompositions
from baton.frontends.torch.refusals import has_requirement, with_requirement

# PyTorch has decompositions of these too, but leaves them out of its table for Core ATen.
_BEYOND_THE_DEFAULT = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional addmv as_strided_copy batch_norm_backward cudnn_batch_norm dist
    fmax fmin linalg_vector_norm narrow_copy native_batch_norm native_group_norm native_group_norm_backward
    native_layer_norm native_layer_norm_backward new_empty_strided permute_copy tril_indices triu_indices
    unbind_copy view_copy
"""


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """All those to Core ATen, but for the operators that have converters, which stay whole."""
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _BEYOND_THE_DEFAULT.split()])
    table = {**FAST_PATHS, **further, **torch.export.default_decompositions().materialize(), **CORRECTED}
    table |= BACKWARD | foreach_decompositions()
    return {
        op: with_requirement(op, function)
        for op, function in table.items()
        if not (converter_of(op) or converter_of(op, COMPLEX_CONVERTERS))
    }


@functools.cache
def composite_overrides() -> dict[Any, Callable[..., Any]]:
    """Return what PyTorch's dispatcher is to do with operators that it would break up in its own way."""
    table: dict[Any, Any] = torch.export.default_decompositions().materialize()
    # `torch.export` keeps these two whole unasked, so its table lacks them.
    candidates = [*table, torch.ops.aten.upsample_bilinear2d.vec, torch.ops.aten.upsample_nearest2d.vec]
    key = private.COMPOSITE
    return {
        op: private.KEPT_WHOLE if converter_of(op) else decompositions()[op]
        for op in candidates
        if (converter_of(op) or has_requirement(op) or op in CORRECTED)
        and op.has_kernel_for_dispatch_key(key)
    }
