"""TVM's arrays: NumPy's on the CPU, and `DeviceArray`s on the GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from baton.base.dtype import Array, dtype_of
from baton.base.span import here
from baton.runtime.cuda.arrays import DeviceArray, is_on_device
from baton.tvm.error import TVMValueError
from baton.tvm.runtime.devices import Device, cpu, cuda, existing

__all__ = ["Device", "NDArray", "array", "cpu", "cuda", "empty", "from_dlpack", "gpu"]

gpu = cuda


class NDArray:
    def __init__(self, data: Array | DeviceArray, device: Device | None = None) -> None:
        """It takes over `data`, which is contiguous, or a copy if that is not on `device`."""
        self.device = device or (
            Device(*data.__dlpack_device__()) if isinstance(data, DeviceArray) else cpu()
        )
        if isinstance(data, DeviceArray) != self.device.is_cuda:
            data = data.numpy() if isinstance(data, DeviceArray) else DeviceArray.of(data)
        self.data = data

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> str:
        return self.data.dtype.name

    @property
    def ctx(self) -> Device:
        return self.device

    context = ctx

    def numpy(self) -> Array:
        return self.data.numpy() if isinstance(self.data, DeviceArray) else self.data.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        """A NumPy array is cast, except that uint16 holds the bits of bfloat16."""
        source = source_array.data if isinstance(source_array, NDArray) else np.asarray(source_array)
        if self.dtype == "bfloat16" and source is source_array and source.dtype == np.uint16:
            source = np.asarray(source).view(self.data.dtype)
        if source.shape != self.shape or (
            isinstance(source_array, NDArray) and source.dtype != self.data.dtype
        ):
            problem = f"cannot copy {source.dtype}{list(source.shape)} into {self.dtype}{list(self.shape)}"
            raise TVMValueError(problem, span=here())
        if not isinstance(self.data, DeviceArray):
            np.copyto(self.data, np.asarray(source), casting="unsafe")
        elif source is not self.data:
            self.data.assign(
                source if isinstance(source, DeviceArray) else source.astype(self.data.dtype, copy=False)
            )
        return self

    def copyto(self, target: NDArray | Device, mem_scope: str | None = None) -> NDArray:
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target, mem_scope)

    def same_as(self, other: object) -> bool:
        return isinstance(other, NDArray) and other.data is self.data

    def __setitem__(self, where: Any, value: Any) -> None:
        (on_host := np.asarray(self.data))[where] = np.asarray(value)
        if isinstance(self.data, DeviceArray):
            self.data.assign(on_host)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(np.asarray(self.data), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def __str__(self) -> str:
        return str(np.asarray(self.data))

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{np.asarray(self.data)!r}"


def dtype_name(dtype: Any) -> str:
    """From a name, a NumPy dtype or a scalar type. As in TVM, `int` and `float` have 32 bits."""
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None) or np.dtype(dtype).name
    return {"int": "int32", "uint": "uint32", "float": "float32", "uint1": "bool"}.get(name, name)


def array(
    arr: Any, device: Device | None = None, mem_scope: str | None = None, *, ctx: Device | None = None
) -> NDArray:
    data = np.asarray(arr)
    return NDArray(np.array(data, dtype_of(data.dtype).numpy, order="C"), _place(device or ctx, mem_scope))


def empty(
    shape: Any,
    dtype: Any = "float32",
    device: Device | None = None,
    mem_scope: str | None = None,
    *,
    ctx: Device | None = None,
) -> NDArray:
    return NDArray(np.zeros(shape, dtype_of(dtype_name(dtype)).numpy), _place(device or ctx, mem_scope))


def _place(device: Device | None, mem_scope: str | None) -> Device:
    if mem_scope not in (None, "", "global"):
        raise TVMValueError(f"an array is in global memory, and cannot be in {mem_scope!r}", span=here())
    return existing(device)


def from_dlpack(dltensor: Any) -> NDArray:
    return NDArray(
        DeviceArray.borrowed(dltensor, "tensor") if is_on_device(dltensor) else np.from_dlpack(dltensor)
    )
