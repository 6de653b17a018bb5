"""`relax.op`."""

from baton.tvm.relax.kernels import call_tir
from baton.tvm.relax.op import calling, nn
from baton.tvm.relax.op.callbacks import call_dps_packed
from baton.tvm.relax.op.linear_algebra import linear

globals().update(calling.functions_in("relax"))
