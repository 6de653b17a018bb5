"""`tvm.te`."""

from baton.tvm.te.tensor import Tensor, compute, placeholder
from baton.tvm.tir.expr import SizeVar as size_var
from baton.tvm.tir.expr import Var as var
from baton.tvm.tir.expr import const
