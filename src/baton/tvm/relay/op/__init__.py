"""`relay.op`."""

from baton.frontends.relay import ops as _registered
from baton.tvm.importing import refusing
from baton.tvm.ir.op import Op
from baton.tvm.relay.op import annotation, image, nn, op, random, tensor, vision
from baton.tvm.relay.op.calling import functions_in
from baton.tvm.relay.op.op import (
    OpPattern,
    OpStrategy,
    get,
    register,
    register_alter_op_layout,
    register_broadcast_schedule,
    register_compute,
    register_gradient,
    register_injective_schedule,
    register_legalize,
    register_pattern,
    register_reduce_schedule,
    register_schedule,
    register_shape_func,
    register_stateful,
    register_strategy,
)

FUNCTIONS = functions_in("", **{name: getattr(tensor, name) for name in tensor.__all__})
vars(tensor).update(FUNCTIONS)
globals().update(FUNCTIONS)
__getattr__ = refusing(__name__)
