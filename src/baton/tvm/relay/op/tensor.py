"""The functions of `relay` itself whose arguments are not just their operators'."""

from __future__ import annotations

from typing import Any

from baton.base.span import here
from baton.tvm.error import TVMValueError
from baton.tvm.ir.expr import TupleWrapper
from baton.tvm.relay.op.calling import as_operand, call, dynamic_call, function_for, static_if_possible

__all__ = """
    arange broadcast_to collapse_sum_to device_copy dft expand_dims full gather matrix_set_diag mean_std
    mean_variance meshgrid one_hot ones reshape reverse_reshape scatter scatter_add split squeeze stft
    strided_set strided_slice tile topk trilu unique unravel_index variance zeros
""".split()  # noqa: SIM905

zeros, ones = (function_for(name, dynamic=["shape"]) for name in ("zeros", "ones"))
full = function_for("full", dynamic=["shape"])
one_hot = function_for("one_hot", dynamic=["depth"])
reshape = function_for("reshape", dynamic=["newshape"])
reverse_reshape = function_for("contrib_reverse_reshape")
expand_dims = function_for("expand_dims", dynamic=["axis"])
squeeze = function_for("squeeze", dynamic=["axis"])
tile = function_for("tile", dynamic=["reps"])
broadcast_to = function_for("broadcast_to", dynamic=["shape"])
mean_std, mean_variance = (function_for(name, results=2) for name in ("mean_std", "mean_variance"))
dft = function_for("dft", results=2)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = "float32") -> Any:
    bounds = (0, start) if stop is None else (start, stop)
    operands = [as_operand(x, dtype) for x in (*bounds, 1 if step is None else step)]
    return static_if_possible(call("arange", *operands, dtype=dtype))


def gather(data: Any, axis: int, indices: Any) -> Any:
    return call("gather", data, indices, axis=axis)


def variance(
    data: Any,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Any = None,
) -> Any:
    mean = with_mean or call("mean", data, axis=axis, keepdims=True, exclude=exclude)
    return call("variance", data, mean, axis=axis, keepdims=keepdims, exclude=exclude, unbiased=unbiased)


def split(data: Any, indices_or_sections: Any, axis: int = 0) -> TupleWrapper:
    parts = call("split", data, indices_or_sections=indices_or_sections, axis=axis)
    cuts = parts.native.attrs["indices_or_sections"]
    return TupleWrapper(parts, len(cuts) + 1 if isinstance(cuts, tuple) else cuts)


def meshgrid(data: Any, indexing: str = "ij") -> TupleWrapper:
    return TupleWrapper(call("meshgrid", data, indexing=indexing), len(data))


def topk(
    data: Any,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: Any = "int32",
) -> Any:
    result = dynamic_call(
        "topk", [data], {"k": k}, axis=axis, ret_type=ret_type, is_ascend=is_ascend, dtype=dtype
    )
    return TupleWrapper(result, 2) if ret_type == "both" else result


def unique(data: Any, is_sorted: bool = True, return_counts: bool = False) -> TupleWrapper:
    return TupleWrapper(
        call("unique", data, is_sorted=is_sorted, return_counts=return_counts), 4 + bool(return_counts)
    )


def strided_slice(
    data: Any, begin: Any, end: Any, strides: Any = None, axes: Any = None, slice_mode: str = "end"
) -> Any:
    steps = [1] if strides is None else strides
    return dynamic_call(
        "strided_slice",
        [data],
        {"begin": begin, "end": end, "strides": steps},
        axes=axes,
        slice_mode=slice_mode,
    )


def strided_set(data: Any, v: Any, begin: Any, end: Any, strides: Any = None) -> Any:
    return call("strided_set", data, v, *map(as_operand, [begin, end, [1] if strides is None else strides]))


def collapse_sum_to(data: Any, shape: Any) -> Any:
    return call("collapse_sum_to", data, shape=shape)


def trilu(data: Any, k: Any, upper: bool = True) -> Any:
    return call("trilu", data, as_operand(k, "int32"), upper=upper)


def unravel_index(indices: Any, shape: Any) -> Any:
    return call("unravel_index", indices, as_operand(shape))


def matrix_set_diag(data: Any, diagonal: Any, k: Any = 0, align: str = "RIGHT_LEFT") -> Any:
    if align not in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
        raise TVMValueError(f"align must be like 'RIGHT_LEFT', not {align!r}", span=here())
    offsets, (upper, lower) = k if isinstance(k, tuple | list) else [k], align.split("_")
    sides = {"super_diag_right_align": upper == "RIGHT", "sub_diag_right_align": lower == "RIGHT"}
    return call("matrix_set_diag", data, diagonal, k1=offsets[0], k2=offsets[-1], **sides)


def stft(
    data: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    normalized: bool = False,
    onesided: bool = True,
) -> Any:
    operands = [data] if window is None else [data, as_operand(window)]
    lengths = {"n_fft": n_fft, "hop_length": hop_length, "win_length": win_length}
    return call("stft", *operands, **lengths, normalized=normalized, onesided=onesided)


def device_copy(data: Any, src_device: Any, dst_device: Any) -> Any:
    return call("device_copy", data, src_device=str(src_device), dst_device=str(dst_device))


def scatter(data: Any, indices: Any, updates: Any, axis: int) -> Any:
    return call("scatter_elements", data, indices, updates, axis=axis)


def scatter_add(data: Any, indices: Any, updates: Any, axis: int) -> Any:
    return call("scatter_elements", data, indices, updates, axis=axis, reduction="add")
