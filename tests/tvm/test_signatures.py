"""Parameters whose names, order or defaults in TVM 0.19 are not what their neighbours would suggest."""

import inspect
import operator

import pytest

from baton import tvm

# For each function: some consecutive parameters, from the position that is given, with any defaults.
PARAMETERS = {
    "topi.exp": (0, "x"),
    "topi.take": (0, "a indices"),
    "topi.split": (0, "ary"),
    "topi.left_shift": (0, "x n"),
    "topi.argmin": (3, "select_last_index=False"),
    "topi.argsort": (1, "valid_count=None axis=-1 is_ascend=1 dtype='float32'"),
    "topi.topk": (5, "dtype='int64'"),
    "topi.searchsorted": (3, "out_dtype='int64'"),
    "topi.argwhere": (0, "output_shape condition"),
    "topi.nn.prelu": (0, "x slope"),
    "topi.nn.lrn": (3, "alpha=0.0001 beta=0.75 bias=2"),
    "topi.nn.group_norm": (4, "channel_axis axes epsilon=1e-05"),
    "topi.nn.batch_norm": (9, "training=None momentum=None"),
    "topi.nn.conv1d": (5, "groups=1 data_layout='NCW'"),
    "topi.nn.conv1d_nwc": (1, "kernel strides=1 padding='VALID'"),
    "topi.nn.conv2d_nhwc": (5, "out_dtype='float32'"),
    "topi.nn.conv3d_ndhwc": (6, "out_dtype='float32'"),
    "topi.nn.mirror_pad": (1, "pad_before pad_after=None"),
    "topi.image.resize2d": (7, "bicubic_alpha=-0.5 bicubic_exclude=0"),
    "relay.nn.lrn": (3, "bias=2 alpha=1e-05 beta=0.75"),
    "te.const": (1, "dtype='int32'"),
    "te.size_var": (0, "name='size'"),
    "tir.atan2": (0, "x1 x2"),
    "tir.power": (0, "x y"),
    "tir.ceildiv": (0, "lhs rhs"),
    "nd.array": (2, "mem_scope=None"),
    "IRModule": (2, "attrs=None"),
    "runtime.Module.time_evaluator": (6, "limit_zero_time_iterations=100 cooldown_interval_ms=0"),
    "relax.VirtualMachine.time_evaluator": (6, "cooldown_interval_ms=0"),
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_function_has_tvms_parameters(name):
    first, expected = PARAMETERS[name]
    parameters = list(inspect.signature(operator.attrgetter(name)(tvm)).parameters.values())
    spelled = [x.name if x.default is x.empty else f"{x.name}={x.default!r}" for x in parameters[first:]]
    assert spelled[: len(expected.split())] == expected.split()
