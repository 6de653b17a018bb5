"""`tvm.tir`."""

from baton.tvm.tir.expr import Any_ as Any
from baton.tvm.tir.expr import FloatImm, IntImm, PrimExpr, SizeVar, Var, const
