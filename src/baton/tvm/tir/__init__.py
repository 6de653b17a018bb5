"""`tvm.tir`."""

from baton.base.errors import ScheduleError
from baton.tvm.tir import buffer, expr, function, ir_builder, op, schedule, stmt, stmt_functor
from baton.tvm.tir.buffer import Buffer, decl_buffer
from baton.tvm.tir.calls import call_extern, call_intrin, call_packed, call_pure_extern, tvm_storage_sync
from baton.tvm.tir.expr import Any_ as Any
from baton.tvm.tir.expr import FloatImm, IntImm, PrimExpr, SizeVar, Var, const
from baton.tvm.tir.function import PrimFunc
from baton.tvm.tir.op import *  # noqa: F403
from baton.tvm.tir.reduction import IterVar, Range, comm_reducer, max, min, sum
from baton.tvm.tir.schedule import Schedule
from baton.tvm.tir.stmt import Evaluate, SeqStmt, Stmt, stmt_seq
