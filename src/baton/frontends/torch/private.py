"""Every private name of PyTorch's that Baton uses. After an upgrade of PyTorch, look here first.

They are tested with PyTorch 2.13.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table as decomposition_table
from torch._decomp import get_decompositions as get_decompositions
from torch._dispatch.python import enable_python_dispatcher as enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd as aot_autograd
from torch._dynamo.exc import BackendCompilerFailed as BackendCompilerFailed
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._export.converter import TS2EPConverter as TS2EPConverter
from torch._export.utils import _special_op_to_preserve_cia
from torch._functorch.partitioners import (
    min_cut_rematerialization_partition as min_cut_rematerialization_partition,
)
from torch._functorch.partitioners import must_recompute as must_recompute
from torch._ops import OpOverload as OpOverload
from torch._prims_common import is_non_overlapping_and_dense_or_false as is_non_overlapping_and_dense_or_false
from torch.autograd import forward_ad
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.node import _side_effectful_functions
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only
from torch.utils._pytree import tree_unflatten as tree_unflatten
from torch.utils._sympy.functions import Mod as Mod
from torch.utils._sympy.functions import PythonMod as PythonMod
from torch.utils._sympy.value_ranges import ValueRanges as ValueRanges

NATIVE_LIBRARY = torch._C.__file__

# Operators and their decompositions.
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
KEPT_WHOLE = _special_op_to_preserve_cia
SIDE_EFFECTS = _side_effectful_functions
overriding_composites = _override_composite_implicit_decomp
schema_of: Callable[[Any], Any] = operator.attrgetter("_schema")
overload_name: Callable[[Any], str] = operator.attrgetter("_overloadname")


def set_python_kernels(op: Any, kernels: dict[Any, Callable[..., Any]]) -> None:
    op.py_kernels = kernels
    op._dispatch_cache.clear()


# Dynamo and AOTAutograd.
dynamo_config: Any = torch._dynamo.config
aot_config: Any = torch._functorch.config
tracing_context: Callable[[], Any] = torch._guards.TracingContext.get
active_fake_mode = torch._guards.active_fake_mode


def taking_a_list(function: Any) -> Any:
    """Tell AOTAutograd that a function takes its arguments as one list."""
    function._boxed_call = True
    return function


def guard_storage_offset(placeholder: fx.Node) -> bool:
    """Have Dynamo trace again if this input's offset changes. Return False if it does not know the input."""
    if source := getattr(placeholder, "_dynamo_source", None):
        offset = TensorPropertySource(source, TensorProperty.STORAGE_OFFSET)
        install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
    return bool(source)


# Tensors and autograd.
_autograd: Any = torch._C._autograd
ViewOrigin = _autograd.CreationMeta
origin_of, set_origin = _autograd._get_creation_meta, _autograd._set_creation_meta
DelayedError = torch._C._functions.DelayedError
set_conj, set_neg, negated_view = torch._C._set_conj, torch._C._set_neg, torch._neg_view
count_of_writes: Callable[[Tensor], int] = operator.attrgetter("_version")
base_of: Callable[[Tensor], Tensor | None] = operator.attrgetter("_base")


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def current_stream(device: int) -> int:
    """Return the handle of a GPU's current stream. The public way takes microseconds."""
    return torch._C._cuda_getCurrentRawStream(device)
