"""`tvm.te`."""

from baton.tvm.te import hybrid, operation, schedule, tensor
from baton.tvm.te.operation import (
    compute,
    const,
    create_prim_func,
    extern,
    gradient,
    placeholder,
    scan,
    tag_scope,
)
from baton.tvm.te.schedule import Schedule, create_schedule
from baton.tvm.te.stage import Stage
from baton.tvm.te.tensor import ComputeOp, ExternOp, Operation, PlaceholderOp, ScanOp, Tensor, TensorSlice
from baton.tvm.tir.expr import SizeVar as size_var
from baton.tvm.tir.expr import Var as var
from baton.tvm.tir.marks import refuse_tensorize as decl_tensor_intrin
from baton.tvm.tir.op import *  # noqa: F403
from baton.tvm.tir.reduction import comm_reducer, max, min, reduce_axis, sum, thread_axis
