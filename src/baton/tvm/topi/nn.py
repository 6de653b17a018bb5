"""`topi.nn`. A function that is not defined here has the arguments of Relay's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from baton.tensor import require_one_of
from baton.tvm.relax.op import nn as relax_nn
from baton.tvm.relay.op import nn as relay_nn
from baton.tvm.relay.op.calling import call
from baton.tvm.te.tensor import Tensor
from baton.tvm.topi import convolution
from baton.tvm.topi.calling import all_on_tensors, on_tensors

globals().update(all_on_tensors(vars(relay_nn)))
globals().update({name: getattr(convolution, name) for name in convolution.__all__})

flatten = on_tensors(lambda data: call("nn.batch_flatten", data), "flatten")
add = on_tensors(lambda lhs, rhs: call("add", lhs, rhs), "add")


def _with_bias(product: Any, bias: Any) -> Any:
    return product if bias is None else call("add", product, call("cast_like", bias, product))


@on_tensors
def dense(data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Any:
    return _with_bias(call("nn.dense", data, weight, out_dtype=out_dtype), bias)


@on_tensors
def matmul(
    tensor_a: Any,
    tensor_b: Any,
    bias: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    sides = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return _with_bias(call("nn.matmul", tensor_a, tensor_b, out_dtype=out_dtype, **sides), bias)


@on_tensors
def batch_matmul(
    tensor_a: Any,
    tensor_b: Any,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Any:
    sides = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return call("nn.batch_matmul", tensor_a, tensor_b, out_dtype=out_dtype, **sides)


def layer_norm(data: Tensor, gamma: Tensor, beta: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Any:
    shift = gamma if beta is None else beta
    return on_tensors(relax_nn.layer_norm)(data, gamma, shift, axis, epsilon, center=beta is not None)


rms_norm = on_tensors(
    lambda data, weight, axis, epsilon=1e-5: relax_nn.rms_norm(data, weight, axis, epsilon), "rms_norm"
)


def _pool_name(pool_type: str, template: str) -> str:
    require_one_of("pool_type", pool_type, ("max", "avg"))
    return template.format(pool_type)


def _pooling(rank: int, usual_layout: str) -> Callable[..., Any]:
    def pool(
        data: Any,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = usual_layout,
        count_include_pad: bool = True,
    ) -> Any:
        window = {"pool_size": kernel, "strides": stride, "dilation": dilation, "padding": padding}
        counting = {"count_include_pad": count_include_pad} if pool_type == "avg" else {}
        name = _pool_name(pool_type, f"nn.{{}}_pool{rank}d")
        return call(name, data, **window, **counting, layout=layout, ceil_mode=ceil_mode)

    return on_tensors(pool)


pool1d, pool2d, pool3d = _pooling(1, "NCW"), _pooling(2, "NCHW"), _pooling(3, "NCDHW")


def pool(
    data: Tensor, kernel: Any, stride: Any, padding: Any, pool_type: str, *args: Any, **kwargs: Any
) -> Any:
    """The old spelling, which has no dilation."""
    return pool2d(data, kernel, stride, 1, padding, pool_type, *args, **kwargs)


@on_tensors
def global_pool(data: Any, pool_type: str, layout: str = "NCHW") -> Any:
    return call(_pool_name(pool_type, "nn.global_{}_pool2d"), data, layout=layout)


@on_tensors
def adaptive_pool(data: Any, output_size: Any, pool_type: str, layout: str = "NCHW") -> Any:
    return call(_pool_name(pool_type, "nn.adaptive_{}_pool2d"), data, output_size=output_size, layout=layout)
